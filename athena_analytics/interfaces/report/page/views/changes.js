// The changes that one run made.

import { getParameter, getScope } from "../url_state.js";
import {
  createElement,
  createIsolatedText,
  createListItem,
  createList,
  createMutedText,
} from "../dom.js";
import {
  createTopicChip,
  createEntityLink,
  createTopicLabel,
  createOmissionNote,
  createLink,
  createTopicLink,
} from "../links.js";
import { source } from "../sources/source.js";
import { formatCount, formatNumber, formatDateTime } from "../format.js";
import { hasChanges } from "./runs.js";

const CAPTIONS_BY_KIND = {
  born: ["community born", "communities born"],
  split: ["community split off", "communities split off"],
  merged: ["community merged into another", "communities merged into others"],
  gone: ["community gone", "communities gone"],
  grown: ["community grew", "communities grew"],
  shrunk: ["community shrank", "communities shrank"],
  topic_split: ["topic split off", "topics split off"],
  topic_merged: ["topic merged into another", "topics merged into others"],
  relabelled: ["label changed", "labels changed"],
  arrived: ["entity arrived", "entities arrived"],
  left: ["entity left", "entities left"],
  moved: ["entity moved", "entities moved"],
  bridge_gained: ["bridge gained", "bridges gained"],
  bridge_lost: ["bridge lost", "bridges lost"],
};
const TERMINAL_KINDS = ["merged", "gone", "topic_merged"];
const MAX_LISTED_COUNT = 100; // Of each kind, in the stored result.

export async function renderChanges({ result }) {
  const heading = createElement("h2", {}, "What changed");
  const changes = await source.getChanges(getParameter("run"));
  if (!changes && getParameter("run"))
    return [
      heading,
      createMutedText(
        "The changes of that run are not kept. ",
        createLink({ run: null }, {}, "See the latest"),
      ),
    ];
  if (!changes)
    return [
      heading,
      createMutedText(
        `The run of ${formatDateTime(result.finished_at)} had no earlier result to compare with.`,
      ),
    ];
  const kinds = Object.keys(CAPTIONS_BY_KIND).filter((kind) => changes.counts[kind]);
  const edgeSummary = [
    changes.added_edges && `${formatCount(changes.added_edges, "edge")} added`,
    changes.removed_edges && `${formatCount(changes.removed_edges, "edge")} removed`,
  ].filter(Boolean);
  const isUnchanged = !kinds.length && !edgeSummary.length;
  // In a scope, the counts of a run are those of all scopes.
  const previousRun =
    isUnchanged && !Object.keys(getScope()).length && (await source.listRuns()).find(hasChanges);
  return [
    heading,
    createMutedText(
      `In the run of ${formatDateTime(changes.finished_at)} (${changes.run_id})`,
      changes.run_id === result.id
        ? ", which stored this result."
        : [". ", createLink({ run: null }, {}, "See the latest")],
    ),
    edgeSummary.length > 0 &&
      createElement("p", { className: "lead" }, `${edgeSummary.join(", ")}.`),
    kinds.map((kind, i) => renderEventGroup(changes, kind, i === 0)),
    isUnchanged &&
      createElement(
        "p",
        { className: "lead" },
        "Nothing changed. ",
        previousRun &&
          createLink(
            { run: previousRun.id },
            {},
            `See the changes of ${formatDateTime(previousRun.finished_at)}`,
          ),
      ),
  ];
}

function renderEventGroup(changes, kind, isFirst) {
  const events = changes.events.filter((event) => event.kind === kind);
  const count = changes.counts[kind];
  return createElement(
    "details",
    { open: isFirst && count <= 3 },
    createElement("summary", {}, formatCount(count, ...CAPTIONS_BY_KIND[kind])),
    createElement(
      "div",
      { className: "events" },
      createList(
        events.map((event) =>
          event._id === null ? renderTopicEvent(event) : renderEntityEvent(event),
        ),
      ),
      events.length < count &&
        createOmissionNote(describeOmission(changes, kind, count - events.length)),
    ),
  );
}

// Returns why `omittedCount` changes of `kind` are not listed.
function describeOmission({ counts, isTruncated }, kind, omittedCount) {
  const isErased = kind === "left" || (counts[kind] <= MAX_LISTED_COUNT && !isTruncated);
  return isErased
    ? `${formatCount(omittedCount, "name was", "names were")} erased.`
    : `The list leaves out ${formatNumber(omittedCount)} more.`;
}

const getOtherTopic = (event) => ({ community_id: event.other_id, names: event.other_names });

function renderEntityEvent(event) {
  const name =
    event.kind === "left" ? createIsolatedText(event.name || event._id) : createEntityLink(event);
  // An entity without an edge is a community of its own.
  if (event.kind === "moved" && event.weight === 0)
    return createListItem([
      name,
      " lost its edges, and left ",
      createTopicChip(getOtherTopic(event), 1),
    ]);
  if (event.kind === "moved")
    return createListItem([
      name,
      " from ",
      createTopicChip(getOtherTopic(event), 1),
      " to ",
      createTopicChip(event, 1),
    ]);
  return createListItem(
    [name, " ", event.names.length > 0 && createTopicChip(event, 1)],
    event.kind.startsWith("bridge") && `score ${formatNumber(event.bridge_score)}`,
  );
}

function renderTopicEvent(event) {
  if (event.kind === "relabelled")
    return createListItem([
      createTopicLink(event),
      createMutedText(
        event.other_names.length
          ? ["was ", createTopicLabel(getOtherTopic(event))]
          : "The names in its previous label were erased.",
      ),
    ]);
  const hasEnded = TERMINAL_KINDS.includes(event.kind);
  return createListItem(
    [
      createTopicLink(event),
      !event.names.length && createMutedText("The names in its label were erased."),
      event.other_id !== null &&
        createMutedText(hasEnded ? "into " : "from ", createTopicLink(getOtherTopic(event))),
    ],
    event.before && event.after
      ? `${formatNumber(event.before)} → ${formatNumber(event.after)}`
      : formatCount(event.before || event.after, "member"),
  );
}
