// Plots over runs: modularity, duration, and the size of a topic.

import {
  getElement,
  setChildren,
  createElement,
  createHeading,
  createMutedText,
  createParagraph,
  joinNodes,
} from "../dom.js";
import { createPlot, getThemeColour } from "../drawing/plot.js";
import {
  createEntityLink,
  createOmissionNote,
  createScrollTarget,
  createTopicLabel,
  createTopicLink,
} from "../links.js";
import { getParameter, navigate } from "../url_state.js";
import { source } from "../sources/source.js";
import { HOUR_MS, formatAmount, formatCount, formatDate, formatDateTime } from "../format.js";

const CAPTIONS_BY_KIND = {
  born: "born",
  gone: "gone",
  split: "split from",
  merged: "merged into",
  split_off: "gave rise to",
  absorbed: "absorbed",
};
const MAX_EVENT_COUNT = 4;
const MAX_PAST_MEMBER_COUNT = 90;
const MIN_SLOT_COUNT = 7;
const MARGIN = { l: 36, r: 24, t: 10, b: 24 };

let renderedRunIds;

const makeLineStyle = () => ({
  mode: "lines+markers",
  connectgaps: true,
  line: { color: getThemeColour("accent") },
});

export function showHistory(runs) {
  const state = String(runs.map((run) => run.id));
  if (state === renderedRunIds) return;
  renderedRunIds = state;
  const points = runs.map((run) => ({ ...run, time: run.started_at }));
  const minModularity = Math.min(0, ...runs.map((run) => run.modularity ?? 0));
  setChildren(
    getElement("modularity"),
    createRunsPlot(points, "modularity", makeLineStyle, { range: [minModularity, 1] }),
  );
  setChildren(
    getElement("duration"),
    createRunsPlot(points, "seconds", () => ({
      type: "bar",
      width: 0.6,
      marker: { color: runs.map((run) => getThemeColour(run.state === "done" ? "accent" : "bad")) },
    })),
  );
}

export async function renderTopicHistory(key) {
  const history = await source.getHistory(key);
  if (!history)
    return createOmissionNote("This report holds the history of the largest topics only.");
  const points = history.items
    .map((run) => ({ ...run, time: run.finished_at, state: run.activity?.state }))
    .reverse();
  const selectedPoint = points.find((point) => point.run_id === getParameter("at"));
  const selectRun = (runId) => navigate({ at: runId || null });
  const eventLines = history.items.flatMap(({ events, finished_at: time }) =>
    events.map((event) =>
      createMutedText(
        `${formatDate(time)}: ${CAPTIONS_BY_KIND[event.kind]} `,
        event.community_id !== null && createTopicLink(event, 2),
      ),
    ),
  );
  return (
    points.length > 1 && [
      createHeading("Its members, run by run"),
      createRunsPlot(points, "size", makeLineStyle, {}, selectRun),
      createScrollTarget(
        "at",
        renderRunSelect(points, selectRun),
        selectedPoint && (await renderPastState(key, selectedPoint)),
      ),
      eventLines.slice(0, MAX_EVENT_COUNT),
    ]
  );
}

function renderRunSelect(points, selectRun) {
  const createOption = (value, text) =>
    createElement("option", { value, selected: value === getParameter("at") }, text);
  return createElement(
    "select",
    { id: "at", ariaLabel: "An earlier run", onchange: (event) => selectRun(event.target.value) },
    createOption("", "Pick a point, or a run here"),
    points.toReversed().map((point) => createOption(point.run_id, formatDateTime(point.time))),
  );
}

// Returns the label and the members of the topic `key` after the run of `point`.
async function renderPastState(key, point) {
  const { members } = await source.getHistory(key, point.run_id);
  const omittedCount = members ? point.size - members.length : 0;
  const omissionCause = members?.length < MAX_PAST_MEMBER_COUNT ? "since erased" : "not listed";
  return createElement(
    "div",
    { id: "past", className: "lead" },
    createParagraph(
      point.size
        ? [
            `Then it had ${formatCount(point.size, "member")}`,
            point.names.length > 0 && [", as ", createTopicLabel(point)],
            ".",
          ]
        : "That run ended it.",
    ),
    members && createMutedText(joinNodes(members.map(createEntityLink))),
    omittedCount > 0 &&
      createOmissionNote(`${formatCount(omittedCount, "member")} ${omissionCause}.`),
  );
}

// Returns a plot of `field` over `points`. Each point is a run with `time` and optionally `state`.
// A click on a point passes its `run_id` to `onClick`.
function createRunsPlot(points, field, style, yaxis = {}, onClick = null) {
  const values = points.map((point) => point[field]);
  const latestValues = values
    .slice(-10)
    .map((value) => (value === null ? "unknown" : formatAmount(value)));
  const hovertext = points.map(({ time, state }) =>
    [formatDateTime(time), state].filter(Boolean).join(", "),
  );
  return createPlot(
    { ariaLabel: `Plot of ${field}. The latest runs: ${latestValues.join(", ")}.` },
    (width, height) => ({
      targets: onClick ? makePointTargets(points, width, height) : [],
      traces: [{ y: values, hovertext, hoverinfo: "y+text", cliponaxis: false, ...style() }],
      layout: {
        margin: MARGIN,
        xaxis: {
          ...makeTimeAxis(points.map((point) => new Date(point.time))),
          showgrid: false,
          zeroline: false,
          fixedrange: true,
        },
        yaxis: {
          gridcolor: getThemeColour("line"),
          zerolinecolor: getThemeColour("edge"),
          fixedrange: true,
          rangemode: "tozero",
          ...yaxis,
        },
      },
    }),
    onClick,
  );
}

// Returns a clickable column for each of `points`.
function makePointTargets(points, width, height) {
  const slotWidth = (width - MARGIN.l - MARGIN.r) / Math.max(points.length, MIN_SLOT_COUNT);
  return points.map((point, i) => ({
    key: point.run_id,
    x: MARGIN.l + (i + 0.5) * slotWidth,
    y: height / 2,
    halfWidth: slotWidth / 2,
    halfHeight: height / 2,
  }));
}

function makeTimeAxis(times) {
  const slotCount = Math.max(times.length, MIN_SLOT_COUNT);
  const tickStep = Math.ceil(slotCount / 4);
  const ticks = [...times.keys()].filter((i) => (times.length - 1 - i) % tickStep === 0);
  const isWithinOneDay = times.at(-1) - times[0] < 24 * HOUR_MS;
  const style = isWithinOneDay
    ? { hour: "2-digit", minute: "2-digit", timeZoneName: "short" }
    : { day: "numeric", month: "short" };
  return {
    range: [-0.5, slotCount - 0.5],
    tickvals: ticks,
    ticktext: ticks.map((i) => times[i].toLocaleString("en-GB", style)),
  };
}
