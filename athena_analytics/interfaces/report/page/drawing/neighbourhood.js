// The figure of an entity and its neighbours, which are placed on two arcs with their names
// outward.

import { getTopicColour, getTopicKey, getEntityName, getTopicNames } from "../identity.js";
import { formatUserText } from "../format.js";
import { makePixelLayout, escapeHtml, getThemeColour } from "./plot.js";

const CHARACTER_WIDTH_PIXELS = 6.6;

export function buildNeighbourhoodFigure(entity, width, height) {
  // Neighbours in the same community are adjacent.
  const neighbours = entity.strongest.toSorted((a, b) =>
    getTopicKey(a).localeCompare(getTopicKey(b)),
  );
  const cx = width / 2;
  const cy = height / 2;
  const arcRadius = 0.17 * width;
  const rightCount = Math.ceil(neighbours.length / 2);
  const points = neighbours.map((neighbour, i) => {
    const side = i < rightCount ? 1 : -1;
    const index = side > 0 ? i : i - rightCount;
    const count = side > 0 ? rightCount : neighbours.length - rightCount;
    const offsetY = (2 * index + 1) / count - 1;
    return {
      ...neighbour,
      side,
      x: cx + side * arcRadius * Math.sqrt(1 - 0.7 * offsetY ** 2),
      y: cy + offsetY * cy,
    };
  });
  const maxWeight = Math.max(...points.map((point) => point.weight)) || 1;
  const edgeTraces = points.map((point) => ({
    x: [cx, point.x],
    y: [cy, point.y],
    mode: "lines",
    hoverinfo: "skip",
    opacity: 0.5,
    line: { color: getThemeColour("edge"), width: 0.8 + (2.2 * point.weight) / maxWeight },
  }));
  const getMaxLabelLength = (point) =>
    Math.floor((cx - Math.abs(point.x - cx) - 12) / CHARACTER_WIDTH_PIXELS);
  const neighbourTrace = {
    x: points.map((point) => point.x),
    y: points.map((point) => point.y),
    mode: "markers+text",
    text: points.map((point) =>
      escapeHtml(formatUserText(getEntityName(point), getMaxLabelLength(point))),
    ),
    textposition: points.map((point) => (point.side > 0 ? "middle right" : "middle left")),
    textfont: { color: getThemeColour("text") },
    hoverinfo: "text",
    hovertext: points.map(
      (point) =>
        `${escapeHtml(formatUserText(getEntityName(point), 40))}<br><i>in ${escapeHtml(formatUserText(getTopicNames(point)[0], 30))}</i>`,
    ),
    marker: {
      size: 14,
      color: points.map(getTopicColour),
      opacity: 1,
      line: { width: 2, color: getThemeColour("card") },
    },
  };
  const entityTrace = {
    x: [cx],
    y: [cy],
    mode: "markers",
    hoverinfo: "skip",
    marker: {
      size: 26,
      color: getTopicColour(entity),
      line: { width: 2, color: getThemeColour("text") },
    },
  };
  const targets = points.map(({ _id, x, y, side }) => ({
    key: _id,
    x: x + side * (cx - 12),
    y,
    halfWidth: cx,
    halfHeight: 15,
  }));
  return {
    traces: [...edgeTraces, neighbourTrace, entityTrace],
    layout: makePixelLayout(width, height),
    targets,
  };
}
