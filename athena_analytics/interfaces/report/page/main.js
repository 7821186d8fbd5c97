// Starts the page, and polls the status of the runs.

import { getElement } from "./dom.js";
import { showResult } from "./explorer.js";
import { retryFailedSections } from "./loading.js";
import { RequestError } from "./sources/requests.js";
import { source } from "./sources/source.js";
import { addChangeListener, getScope, navigate } from "./url_state.js";
import { showControls, initControls } from "./views/controls.js";
import { clearHealth, showHealth, showScopeHealth } from "./views/health.js";
import { showHistory } from "./views/history.js";
import { showRuns } from "./views/runs.js";
import { initScopeSearch, isViewRestricted } from "./views/scopes.js";
import { initSearch } from "./views/search.js";
import { isSigningIn, initSignIn, showIdentity } from "./views/signin.js";

const POLL_INTERVAL_MS = { active: 700, idle: 5000 };

let status = { runs: [], finishedRuns: null, overview: undefined };
let polledScope = JSON.stringify(getScope());
let pollCount = 0;
let timer;

// A report polls too, without any request, so that the age of its result stays current.
async function pollStatus() {
  const pollNumber = ++pollCount;
  clearTimeout(timer);
  let currentStatus = status;
  let outageMessage = null;
  try {
    currentStatus = await fetchStatus();
  } catch (error) {
    if (!(error instanceof RequestError)) throw error;
    outageMessage = error.message;
  }
  if (pollNumber !== pollCount || isSigningIn()) return;
  status = currentStatus;
  const { overview, scopeOverview, runs } = status;
  const isRunActive = runs[0] && !runs[0].finished_at && !outageMessage;
  timer = setTimeout(pollStatus, isRunActive ? POLL_INTERVAL_MS.active : POLL_INTERVAL_MS.idle);
  // The records of runs may name other scopes.
  const isRestricted = isViewRestricted(overview);
  if (source.isLive) showControls(runs[0], outageMessage, isRestricted);
  if (isRestricted) showScopeHealth(scopeOverview?.result, outageMessage);
  else showHealth(overview, runs, outageMessage);
  if (outageMessage) return;
  getElement("start-here").hidden = !source.canRun;
  getElement("start-elsewhere").hidden = source.canRun;
  showRuns(isRestricted ? [] : runs);
  showHistory(overview.history);
  showResult(overview, scopeOverview);
}

function retryAll() {
  retryFailedSections();
  pollStatus();
}

// Returns the runs and the overviews. That of the whole result changes only when a run finishes.
async function fetchStatus() {
  if (source.isLive) showIdentity(await source.getCaller());
  const runs = await source.listRuns();
  const finishedRuns = String(
    runs.filter((run) => run.finished_at).map((run) => [run.id, run.state]),
  );
  const isCurrent = finishedRuns === status.finishedRuns && source.canReadRuns !== false;
  const overview = isCurrent ? status.overview : await source.getOverview();
  if (source.isLive) await selectOnlyScope(overview);
  const hasScope = source.isLive && Object.keys(getScope()).length > 0;
  const scopeOverview = hasScope ? await source.getScopeOverview() : undefined;
  return { runs, finishedRuns, overview, scopeOverview };
}

// Puts the scope in the address, if `overview` has only one and that has an owner.
async function selectOnlyScope(overview) {
  if (overview.result?.scope_count !== 1 || Object.keys(getScope()).length) return;
  overview.onlyScope ??= (await source.listScopes(0, 2)).items[0] ?? {};
  const { tenant, user } = overview.onlyScope;
  if (tenant || user) navigate({ tenant: tenant ?? "", user: user ?? "" }, { replace: true });
}

function handleNavigation() {
  if (JSON.stringify(getScope()) === polledScope) return;
  polledScope = JSON.stringify(getScope());
  clearHealth();
  showRuns([]);
  showControls(status.runs[0], null, true);
  pollStatus();
}

getElement("reconnect").onclick = retryAll;
getElement("to-runs").onclick = () => getElement("operations").scrollIntoView();
initSearch();
if (source.isLive) {
  initControls(pollStatus);
  initScopeSearch();
  addChangeListener(handleNavigation);
}
initSignIn(retryAll);
