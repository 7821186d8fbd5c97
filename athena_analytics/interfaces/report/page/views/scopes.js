// The list of the result's scopes, and the header of the selected one.

import { getParameter, getScope, makePanelChanges, navigate } from "../url_state.js";
import {
  getElement,
  createElement,
  createIsolatedText,
  createListItem,
  createParagraph,
  createMutedText,
} from "../dom.js";
import { createLink, renderPagedList } from "../links.js";
import { bindSearchInput } from "../search_input.js";
import { source } from "../sources/source.js";
import { formatCount, formatDateTime, formatDuration } from "../format.js";

const SCOPE_RESET = { bridges: null, run: null, top: null, list: null };

// Returns whether the page must show nothing about the whole result that `overview` describes.
export function isViewRestricted(overview) {
  if (!source.isLive) return false;
  const hasScope = Object.keys(getScope()).length > 0;
  return source.canReadRuns === false || (hasScope && overview?.result?.scope_count !== 1);
}

export function initScopeSearch() {
  bindSearchInput(getElement("scope-search"), "owner", (owner) =>
    navigate({ owner, scopes: null }, { replace: true }),
  );
}

export function describeOwner({ tenant, user }) {
  const parts = [
    tenant && ["tenant ", createIsolatedText(tenant)],
    tenant && user && " · ",
    user && ["user ", createIsolatedText(user)],
  ];
  return tenant || user ? parts : "no owner";
}

export async function renderScopeHeader(scope, overview) {
  const { result, error } = await source.getScopeOverview();
  const errorMessage =
    error ?? (result?.state === "failed" && `The last run failed for this scope: ${result.error}`);
  const listChanges = { ...makePanelChanges(), ...SCOPE_RESET, tenant: null, user: null };
  const hasOtherScopes = overview.result.scope_count !== 1 || Boolean(error);
  return [
    createParagraph(
      hasOtherScopes && [createLink(listChanges, {}, "All scopes"), " › "],
      createElement("strong", {}, describeOwner(scope)),
    ),
    errorMessage &&
      createElement(
        "p",
        { className: `notice bad${error ? " no-result" : ""}`, role: "alert" },
        createIsolatedText(errorMessage, 400),
      ),
  ];
}

export function renderScopes({ result }) {
  const search = getParameter("owner");
  return renderPagedList({
    key: "scopes",
    size: 20,
    total: search || !source.canReadRuns ? undefined : result.scope_count,
    fetchPage: (offset, limit) => source.listScopes(offset, limit, search),
    render: renderScope,
    empty: search ? "No scope matches that." : "There are none.",
  });
}

function renderScope(scope) {
  const changes = {
    ...makePanelChanges(),
    ...SCOPE_RESET,
    tenant: scope.tenant ?? "",
    user: scope.user ?? "",
  };
  const age = formatDuration(Date.now() - Date.parse(scope.updated_at));
  return createListItem(
    [
      createParagraph(createLink(changes, {}, describeOwner(scope))),
      createMutedText(
        `${formatCount(scope.vertex_count, "entity", "entities")}, ${formatCount(scope.edge_count, "edge")}, `,
        createElement("span", { title: formatDateTime(scope.updated_at) }, `analysed ${age} ago`),
        scope.error && [". Failed: ", createIsolatedText(scope.error, 300)],
      ),
    ],
    createElement("span", { className: `state ${scope.state}` }, scope.state),
  );
}
