// The parts of an edge that every view shows.

import { createElement, createIsolatedText, createMutedText, joinNodes } from "../dom.js";
import { formatDate, formatPercent } from "../format.js";

const ARROWS = { out: "→", in: "←", both: "↔" };

export function renderRelation({ direction, relation }) {
  return createElement(
    "span",
    { className: "muted" },
    ARROWS[direction],
    relation && [" ", createIsolatedText(relation, 40)],
  );
}

// Returns a line with the edge's `context`, `time` and `confidence`, or false if it has none of
// them.
export function renderEdgeDetails({ context, time, confidence }) {
  const parts = [
    context && createElement("q", {}, createIsolatedText(context, 300)),
    time && formatDate(time),
    typeof confidence === "number" && `${formatPercent(confidence)}\u00a0sure`,
  ].filter(Boolean);
  return parts.length > 0 && createMutedText(joinNodes(parts, " · "));
}
