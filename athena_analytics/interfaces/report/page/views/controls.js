// The buttons that start and cancel a run, and the status line of that run.

import { getElement, createElement, createIsolatedText, setChildrenIfChanged } from "../dom.js";
import { RequestError } from "../sources/requests.js";
import { source } from "../sources/source.js";
import { formatNumber, formatPercent } from "../format.js";
import { getRunOptions, resetOptions, initOptions, setScopeOnly } from "./options.js";
import { formatDryRunOutcome, replaceFlagsWithControls, listWarnings } from "./runs.js";

const ERROR_DISPLAY_MS = 15_000;

let latestRun;
let canceledId = null; // The run that this page asked to stop.
let startedId = null; // The run that this page started.
let isStarting = false;
let isScopeOnly = false;
let requestError = null; // A failed request's `message`, and the time `until` which it is shown.

const isRunActive = () => Boolean(latestRun && !latestRun.finished_at);

// Binds the buttons. `pollStatus` is called after each request.
export function initControls(pollStatus) {
  const makeHandler = (sendRequest) => async () => {
    requestError = null;
    try {
      await sendRequest();
    } catch (error) {
      if (!(error instanceof RequestError)) throw error;
      requestError = { message: error.message, until: Date.now() + ERROR_DISPLAY_MS };
    }
    updateControls();
    await pollStatus();
  };
  initOptions(makeHandler(triggerRun));
  getElement("cancel").onclick = makeHandler(cancelRun);
}

async function triggerRun() {
  isStarting = true;
  updateControls();
  try {
    const options = await getRunOptions();
    latestRun = {
      id: (await source.triggerRun(options)).run_id,
      state: "loading",
      dry_run: options.dry_run,
    };
    startedId = latestRun.id;
    resetOptions();
  } finally {
    isStarting = false;
  }
}

async function cancelRun() {
  canceledId = latestRun.id;
  updateControls();
  try {
    await source.cancelRun(canceledId);
  } catch (error) {
    if (error.status === 409) return; // The run has finished, which the status line will show.
    canceledId = null;
    throw error;
  }
}

// With `isRestricted`, a run applies to the selected scope alone, and others' messages are hidden.
export function showControls(run, outageMessage, isRestricted) {
  latestRun = run;
  isScopeOnly = isRestricted;
  setScopeOnly(isRestricted);
  // An error is shown for as long as the outage or the active run that caused it lasts.
  if (requestError && (outageMessage || isRunActive())) requestError.until = 0;
  else if (requestError?.until < Date.now()) requestError = null;
  getElement("controls").hidden = !source.canRun;
  updateControls();
}

function updateControls() {
  getElement("trigger").disabled = isStarting || isRunActive();
  getElement("cancel").hidden = !isRunActive();
  getElement("cancel").disabled = canceledId === latestRun?.id;
  setChildrenIfChanged(getElement("run-status"), latestRun && formatRunStatus(latestRun));
  Object.assign(getElement("problem"), {
    textContent: requestError?.message,
    hidden: !requestError,
  });
  // The health banner ignores dry runs, so their messages are shown here.
  const messages =
    latestRun?.dry_run &&
    latestRun.finished_at &&
    (!isScopeOnly || (latestRun.id === startedId && latestRun.operation === "refresh"))
      ? [latestRun.state === "failed" && latestRun.error, ...listWarnings(latestRun)]
      : [];
  setChildrenIfChanged(
    getElement("dry-run-notices"),
    messages
      .filter(Boolean)
      .map((text) =>
        createElement(
          "p",
          { className: "notice" },
          "Dry run: ",
          createIsolatedText(replaceFlagsWithControls(text), 600),
        ),
      ),
  );
}

function formatRunStatus(run) {
  const name = run.dry_run ? "dry run" : "run";
  if (run.state === "canceled") return `The ${name} was canceled.`;
  if (run.id === canceledId)
    return run.finished_at
      ? `It was too late to cancel: the ${name} had ended.`
      : `Canceling the ${name}…`;
  if (run.finished_at)
    return (
      run.dry_run && `The dry run ${run.state === "done" ? formatDryRunOutcome(run) : "failed"}.`
    );
  const { task, done, total } = run.activity ?? {};
  const progress = total ? ` ${formatPercent(done / total)}` : done ? ` ${formatNumber(done)}` : "";
  return `A ${name} is ${run.state}${task && task !== run.state ? `: ${task}${progress}` : ""}…`;
}
