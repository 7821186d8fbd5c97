// The health banner, and the warnings of the stored result below it.

import { getElement, createElement, createIsolatedText, setChildrenIfChanged } from "../dom.js";
import { source } from "../sources/source.js";
import { HOUR_MS, formatCount, formatDuration, formatDateTime } from "../format.js";
import { replaceFlagsWithControls, listWarnings } from "./runs.js";
import { describeOwner } from "./scopes.js";

const STALE_HOURS = 26; // A day, and two hours for the nightly run to end.

export const clearHealth = () => showBanner("", "Loading…", [], [], null);

// Shows only the state of the scope whose figures are `result`, if one is selected.
export function showScopeHealth(result, outageMessage) {
  const age = result && Date.now() - Date.parse(result.finished_at);
  const [level, summary] = assessHealth({
    result,
    last: result,
    age,
    warnings: [],
    outage: outageMessage,
  });
  const sentence =
    result &&
    `This scope was last checked ${formatDuration(age)} ago, on ${formatDateTime(result.finished_at)}.`;
  showBanner(level, summary, [sentence], [], outageMessage);
  getElement("health").hidden = !result && !outageMessage;
}

function showBanner(level, summary, sentences, warnings, outageMessage) {
  Object.assign(getElement("health"), { className: level, hidden: false });
  setChildrenIfChanged(
    getElement("verdict"),
    createElement("strong", {}, summary),
    sentences.filter(Boolean).map((text) => [" ", text]),
  );
  getElement("reconnect").hidden = !outageMessage;
  setChildrenIfChanged(
    getElement("notices"),
    warnings.map((text) =>
      createElement("p", { className: "notice" }, createIsolatedText(text, 600)),
    ),
  );
}

// Updates the banner. `outageMessage` is set while the service cannot be reached.
export function showHealth(
  { result, last_run: lastRun, history = [] } = {},
  runs = [],
  outageMessage = null,
) {
  const finishedAt = result && getFinishTime(result, history);
  const age = result && Date.now() - finishedAt;
  const warnings = result ? listWarnings(result) : [];
  const [level, summary] = assessHealth({
    result,
    last: lastRun,
    age,
    warnings,
    outage: outageMessage,
  });
  const latestFinishedRun = runs.find((run) => run.finished_at && !run.dry_run);
  const sentences = [
    lastRun?.state === "failed" && [
      createIsolatedText(replaceFlagsWithControls(lastRun.error ?? ""), 600),
      ` That was on ${formatDateTime(lastRun.finished_at)}.`,
    ],
    result &&
      `The result is ${formatDuration(age)} old, from a run that was done on ${formatDateTime(finishedAt)}.`,
    !result && lastRun && "No result is stored.",
    latestFinishedRun?.state === "canceled" &&
      `A later run was canceled on ${formatDateTime(latestFinishedRun.finished_at)}.`,
  ];
  showBanner(level, summary, sentences, warnings, outageMessage);
  if (source.isLive) return;
  const owner = (source.owner.tenant || source.owner.user) && [
    " for ",
    describeOwner(source.owner),
  ];
  setChildrenIfChanged(
    getElement("subtitle"),
    "Athena’s knowledge graph",
    owner,
    `, in a report of ${formatDateTime(source.writtenAt)}`,
  );
}

// Returns when the last full run finished. A refresh or `forget` also stores a result, but does not
// update the other scopes.
function getFinishTime(result, history) {
  const isPartial = source.isLive && result.operation !== "run";
  const fullRun = isPartial && history.findLast((run) => run.state === "done");
  return fullRun
    ? new Date(Date.parse(fullRun.started_at) + 1000 * fullRun.seconds)
    : new Date(result.finished_at);
}

// Returns the banner's CSS class and its summary sentence.
function assessHealth({ result, last: lastRun, age, warnings, outage: outageMessage }) {
  const staleMessage =
    age > STALE_HOURS * HOUR_MS && `The result is more than ${STALE_HOURS} hours old.`;
  if (outageMessage) return ["bad", outageMessage];
  if (lastRun?.state === "failed")
    return ["bad", `${staleMessage ? `${staleMessage} ` : ""}The last run failed.`];
  if (!result) return ["", "There is no result yet."];
  if (staleMessage) return ["warn", staleMessage];
  if (warnings.length)
    return ["warn", `The last run gave ${formatCount(warnings.length, "warning")}.`];
  return ["good", "All is well."];
}
