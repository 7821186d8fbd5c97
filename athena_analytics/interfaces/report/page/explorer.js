// Keeps the views of the stored result in sync with the URL.

import {
  PANEL_KEYS,
  getScope,
  addChangeListener,
  getParameter,
  serializeParameters,
} from "./url_state.js";
import { getElement } from "./dom.js";
import { clearNode, renderInto } from "./loading.js";
import { resetTitle, scrollToTarget } from "./navigation.js";
import { source } from "./sources/source.js";
import { renderBridges } from "./views/bridges.js";
import { renderChanges } from "./views/changes.js";
import { renderMetrics } from "./views/metrics.js";
import { renderMap } from "./views/map.js";
import { renderPanel } from "./views/panel.js";
import { renderProfile } from "./views/profile.js";
import { renderScopeHeader, renderScopes } from "./views/scopes.js";
import { renderStages } from "./views/stages.js";

// A section is rendered again only for a new result, or when one of its `keys` changes in the URL.
const SECTIONS = [
  { id: "figures", keys: [], render: renderMetrics },
  { id: "profile", keys: [], render: renderProfile },
  { id: "picture", keys: ["community", "entity"], render: renderMap },
  { id: "panel", keys: PANEL_KEYS, render: renderPanel },
  { id: "bridges", keys: ["by", "bridges"], render: renderBridges },
  { id: "stages", keys: ["stage", "top"], render: renderStages },
  { id: "changes", keys: ["run"], render: renderChanges },
];
const SCOPE_LIST_SECTION = { id: "scope-list", keys: ["owner", "scopes"], render: renderScopes };
const SCOPE_HEADER_SECTION = { id: "scope", keys: [] };

let overview = null;
let renderedScope = "{}"; // As JSON.
let scopeVersion = null; // Identifies the result of that scope, once it has been polled.
let scopeChangeCount = 0;

export function showResult(currentOverview, scopeOverview) {
  const isFirst = !overview?.result;
  // An overview for Athena's credentials has no id, so only the scope shows a new result.
  const version = scopeOverview && (scopeOverview.result?.id ?? scopeOverview.error);
  if (!source.canReadRuns && scopeVersion && version !== scopeVersion) scopeChangeCount++;
  scopeVersion = version;
  overview = currentOverview;
  getElement("empty").hidden = Boolean(overview.result);
  updateSections();
  if (isFirst && overview.result) scrollToTarget();
}

function updateSections() {
  const scope = source.isLive ? getScope() : {};
  const hasScope = Object.keys(scope).length > 0;
  const isScopeRequired = source.isLive && !hasScope && (overview?.result?.scope_count ?? 1) !== 1;
  if (JSON.stringify(scope) !== renderedScope) clearSections();
  renderedScope = JSON.stringify(scope);
  getElement("result").hidden = !overview?.result || isScopeRequired;
  getElement("scopes").hidden = !isScopeRequired;
  getElement("scope").hidden = !hasScope;
  if (!overview?.result) return;
  // On a phone the map comes first, unless the URL asks for the panel.
  getElement("explorer").classList.toggle(
    "panel-first",
    Boolean(getParameter("entity") || getParameter("find") || getParameter("view")),
  );
  if (hasScope) loadSection(SCOPE_HEADER_SECTION, () => renderScopeHeader(scope, overview));
  for (const section of isScopeRequired ? [SCOPE_LIST_SECTION] : SECTIONS) {
    loadSection(section, async () => {
      const isOwnOverview = hasScope || (source.canReadRuns === false && !isScopeRequired);
      const sectionOverview = isOwnOverview ? await source.getScopeOverview() : overview;
      // If the scope has no result, its header shows the reason.
      return sectionOverview.result && section.render(sectionOverview);
    });
  }
}

function loadSection(section, render) {
  const state = [overview.result.id, scopeChangeCount, serializeParameters(section.keys)].join();
  if (state === section.state) return;
  section.state = state;
  renderInto(getElement(section.id), render);
}

// A section otherwise keeps its content until the next has loaded, which would mix two scopes.
function clearSections() {
  for (const section of [...SECTIONS, SCOPE_LIST_SECTION, SCOPE_HEADER_SECTION]) {
    section.state = null;
    clearNode(getElement(section.id));
  }
  scopeVersion = null;
  resetTitle();
}

addChangeListener(() => {
  updateSections();
  if (overview?.result) scrollToTarget();
});
