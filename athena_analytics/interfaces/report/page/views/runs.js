// The recent runs, with their errors and warnings.

import {
  getElement,
  createElement,
  createIsolatedText,
  createListItem,
  createMutedText,
} from "../dom.js";
import { createLink, renderPagedList } from "../links.js";
import { clearNode, renderInto } from "../loading.js";
import { RUN_COUNT } from "../sources/service.js";
import { source } from "../sources/source.js";
import { addChangeListener, getPageNumber } from "../url_state.js";
import { formatCount, formatNumber, formatDateTime } from "../format.js";

let latestRuns = [];
let renderedState;

// Shows the page of runs that the URL selects. `runs` is the first page.
export function showRuns(runs) {
  latestRuns = runs;
  getElement("operations").hidden = !runs.length;
  const state = JSON.stringify([
    getPageNumber("runs"),
    getElement("controls").hidden,
    runs.map((run) => [run.id, run.state]),
  ]);
  if (state === renderedState) return;
  renderedState = state;
  if (!runs.length) return clearNode(getElement("runs"));
  renderInto(getElement("runs"), () =>
    renderPagedList({ key: "runs", size: RUN_COUNT, fetchPage: fetchRunPage, render: renderRun }),
  );
}

async function fetchRunPage(offset, limit) {
  if (!source.isLive) return { items: latestRuns.slice(offset), next_offset: null };
  const { runs, next_offset } = await source.fetchRunPage(offset, limit);
  return { items: runs, next_offset };
}

addChangeListener(() => showRuns(latestRuns));

// Returns the distinct warnings of `run`, including its fallback reason and failed stages.
export function listWarnings(run) {
  const failures = Object.entries(run.stages)
    .filter(
      ([, { state, error }]) =>
        state === "failed" && !run.warnings.some((text) => text.includes(error)),
    )
    .map(([name, { error }]) => `Stage ${name} failed: ${error}`);
  return [...new Set([run.fallback_reason, ...run.warnings, ...failures].filter(Boolean))];
}

export const hasChanges = (run) =>
  !run.dry_run &&
  [...Object.values(run.changes ?? {}), run.added_edges, run.removed_edges].some(Boolean);

export const formatDryRunOutcome = ({ written, removed }) =>
  `would write ${formatCount(written ?? 0, "entity", "entities")}${removed ? ` and remove ${formatNumber(removed)}` : ""}`;

// Returns `message` with the flag `--allow-shrink` replaced by the page's checkbox, if it has one.
export function replaceFlagsWithControls(message) {
  if (getElement("controls").hidden) return message;
  return message
    .replace("pass --allow-shrink", "tick --allow-shrink")
    .replace("--allow-shrink", "“Accept a shrunken graph” under Options");
}

function renderRun(run) {
  const details = [
    run.dry_run && "dry run",
    run.operation !== "run" && run.operation,
    run.state === "done" &&
      run.written !== null &&
      (run.dry_run
        ? formatDryRunOutcome(run)
        : `${formatCount(run.written, "entity", "entities")} written${run.removed ? `, ${formatNumber(run.removed)} removed` : ""}`),
    Object.keys(run.stages).join(", "),
    run.id,
  ];
  return createListItem(
    [
      createElement("span", { className: `state ${run.state}` }, run.state),
      " ",
      formatDateTime(run.started_at),
      hasChanges(run) &&
        createElement(
          "span",
          { className: "changes-link" },
          " · ",
          createLink({ run: run.id }, {}, "What changed"),
        ),
      createMutedText(details.filter(Boolean).join(" · ")),
      run.state === "failed" &&
        createElement(
          "p",
          { className: "message bad" },
          createIsolatedText(replaceFlagsWithControls(run.error ?? ""), 600),
        ),
      listWarnings(run).map((text) =>
        createElement(
          "p",
          { className: "message" },
          createIsolatedText(replaceFlagsWithControls(text), 600),
        ),
      ),
    ],
    run.finished_at && run.timings.total !== undefined && `${run.timings.total.toFixed(1)} s`,
  );
}
