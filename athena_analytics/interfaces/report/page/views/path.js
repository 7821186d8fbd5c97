// The path from one entity to another, on the served page.

import { navigate, getParameter } from "../url_state.js";
import {
  createElement,
  createIsolatedText,
  createListItem,
  createList,
  createMutedText,
} from "../dom.js";
import { getEntityName } from "../identity.js";
import {
  createTopicChip,
  createEntityLink,
  createOmissionNote,
  createLink,
  createScrollTarget,
} from "../links.js";
import { renderDeferred } from "../loading.js";
import { source } from "../sources/source.js";
import { formatCount } from "../format.js";
import { renderEdgeDetails, renderRelation } from "./edges.js";
import { renderMatch } from "./search.js";

const MAX_CANDIDATE_COUNT = 6;

export function renderPathForm(entity) {
  const query = getParameter("to");
  const prompt = "The other entity’s name or id";
  const input = createElement("input", {
    id: "to",
    value: query ?? "",
    placeholder: prompt,
    ariaLabel: prompt,
    maxLength: 1000,
    autocomplete: "off",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    navigate({ to: input.value.trim() || null });
  };
  return createElement(
    "div",
    { id: "path" },
    createElement(
      "form",
      { className: "row", onsubmit },
      input,
      createElement("button", { id: "find-path" }, "Find path"),
    ),
    query &&
      createScrollTarget(
        "to",
        renderDeferred(() => renderPathOrCandidates(entity, query)),
      ),
  );
}

// Returns the one of `matches` whose id is `query`, else the only one with that name, else null.
export function resolveEntity(matches, query) {
  const sameName = matches.filter(
    (match) => getEntityName(match).toLowerCase() === query.toLowerCase(),
  );
  return (
    matches.find((match) => match._id === query) ?? (sameName.length === 1 ? sameName[0] : null)
  );
}

async function renderPathOrCandidates(entity, query) {
  const { items, next_offset: nextOffset } = await source.findEntities(
    query,
    0,
    MAX_CANDIDATE_COUNT,
  );
  if (!items.length) return createMutedText("No entity matches that.");
  const target = resolveEntity(items, query) ?? (items.length === 1 && items[0]);
  if (target) return renderPath(await source.findPath(entity._id, target._id));
  const renderCandidate = (candidate) =>
    renderMatch(
      candidate,
      createLink(
        { to: candidate._id },
        { className: "entity" },
        createIsolatedText(getEntityName(candidate)),
      ),
    );
  return [
    createMutedText("Which one?"),
    createList(items.map(renderCandidate)),
    nextOffset !== null && createOmissionNote("More match; type more of the name."),
  ];
}

function renderPath({ items, cut_short: isTruncated }) {
  if (!items.length)
    return createMutedText(
      isTruncated
        ? "No path was found before the search reached its limit."
        : "No path connects them.",
    );
  return [
    createList(
      items.map((step) =>
        createListItem([
          step.direction && [renderRelation(step), " "],
          step.alias && createElement("span", { className: "muted" }, "= alias "),
          createEntityLink(step),
          " ",
          createTopicChip(step.topic, 1),
          renderEdgeDetails(step),
        ]),
      ),
    ),
    createMutedText(
      `${formatCount(items.filter((step) => step.direction).length, "hop")}.`,
      isTruncated && " The search reached its limit, so a better path may exist.",
    ),
  ];
}
