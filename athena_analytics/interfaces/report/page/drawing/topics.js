// The figure of topics as circles, with lines for their strongest links.

import { getTopicColour, getTopicKey, getTopicNames } from "../identity.js";
import { formatCount, formatUserText } from "../format.js";
import { computeLayout } from "./layout.js";
import { makePixelLayout, escapeHtml, getThemeColour } from "./plot.js";

const LINE_HEIGHT = 14;
const SATURATION_BY_STATE = { fading: 0.5, dormant: 0.22 };
const AREA_PER_TOPIC = 13_000; // Square pixels.

export const getTopicCapacity = (width, height) => Math.floor((width * height) / AREA_PER_TOPIC);

// Returns the figure of `topics`. With `focus`, the topic `focus.key` is outlined, and those for
// which `focus.isHighlighted` is false are grey.
export function buildTopicsFigure(topics, focus, width, height) {
  const { nodes, links, fits } = layOutTopics(topics, width, height);
  const isHighlighted = (node) => !focus || node.key === focus.key || focus.isHighlighted(node.key);
  const isFocusLink = ({ a, b }) =>
    focus && [a.key, b.key].includes(focus.key) && isHighlighted(a) && isHighlighted(b);
  const lines = links
    .filter((line) => line.isMajor || isFocusLink(line))
    .map((line) => ({
      x: [line.a.x, line.b.x],
      y: [line.a.centre, line.b.centre],
      mode: "lines",
      hoverinfo: "skip",
      opacity: isFocusLink(line) ? 0.4 : focus ? 0.15 : 0.35,
      line: {
        color: getThemeColour(isFocusLink(line) ? "accent" : "edge"),
        width: 0.8 + 4.5 * line.weight ** 2,
      },
    }));
  const hoverable = {
    x: nodes.map((node) => node.x),
    hoverinfo: "text",
    hovertext: nodes.map(({ topic }) => formatHoverText(topic)),
  };
  const circles = {
    ...hoverable,
    y: nodes.map((node) => node.centre),
    mode: "markers",
    marker: {
      size: nodes.map((node) => 2 * node.radius),
      color: nodes.map((node) =>
        !focus
          ? getActivityColour(node.topic)
          : isHighlighted(node)
            ? getTopicColour(node.topic)
            : getThemeColour("line"),
      ),
      opacity: 1,
      line: {
        width: 2,
        color: nodes.map((node) => getThemeColour(node.key === focus?.key ? "text" : "card")),
      },
    },
  };
  const labels = {
    ...hoverable,
    y: nodes.map((node) => node.centre + node.radius + 3 + (node.lines.length * LINE_HEIGHT) / 2),
    mode: "text",
    text: nodes.map((node) => node.lines.map(escapeHtml).join("<br>")),
    textfont: {
      color: nodes.map((node) => getThemeColour(isHighlighted(node) ? "text" : "muted")),
      shadow: Array(4)
        .fill(`0 0 3px ${getThemeColour("card")}`)
        .join(),
    },
  };
  return {
    traces: [...lines, circles, labels],
    layout: makePixelLayout(width, height),
    targets: nodes,
    fits,
  };
}

// Returns the colour of `topic`, blended with the background if it is inactive. Transparency would
// let the lines show through.
function getActivityColour(topic) {
  const fraction = SATURATION_BY_STATE[topic.activity?.state] ?? 1;
  const getChannel = (colour, offset) => parseInt(colour.trim().slice(offset, offset + 2), 16);
  return `rgb(${[1, 3, 5].map((offset) => Math.round(fraction * getChannel(getTopicColour(topic), offset) + (1 - fraction) * getChannel(getThemeColour("card"), offset)))})`;
}

function formatHoverText(topic) {
  const childText = topic.child_count ? ` in ${formatCount(topic.child_count, "topic")}` : "";
  const names = getTopicNames(topic).map((name) => escapeHtml(formatUserText(name, 40)));
  return [
    ...names,
    `<i>${formatCount(topic.size, "member")}${childText}${topic.activity ? `, ${topic.activity.state}` : ""}</i>`,
  ].join("<br>");
}

function layOutTopics(topics, width, height) {
  const area = (width * height) / topics.length;
  const isSparse = area > 30_000;
  const maxRadius = Math.min(52, 0.22 * Math.sqrt(area));
  const maxSize = Math.max(...topics.map((topic) => topic.size));
  const nodes = topics.map((topic) => {
    const radius = Math.max(7, maxRadius * Math.sqrt(topic.size / maxSize));
    const lines = getTopicNames(topic)
      .slice(0, isSparse ? 3 : 2)
      .map((name) => formatUserText(name, isSparse ? 26 : 20));
    if (topic.activity?.state === "growing") lines[0] = `▲ ${lines[0]}`;
    const halfWidth = 4 + Math.max(radius, ...lines.map((line) => 3.4 * line.length));
    const halfHeight = 6 + radius + (lines.length * LINE_HEIGHT) / 2;
    return { topic, key: getTopicKey(topic), radius, lines, halfWidth, halfHeight };
  });
  const links = collectLinks(nodes, isSparse);
  const fits = computeLayout(
    nodes,
    links.filter((line) => line.isMajor),
    width,
    height,
  );
  for (const node of nodes) node.centre = node.y - (node.lines.length * LINE_HEIGHT) / 2;
  return { nodes, links, fits };
}

function collectLinks(nodes, isSparse) {
  const indexByKey = new Map(nodes.map((node, i) => [node.key, i]));
  const linksByPair = new Map();
  nodes.forEach((a, i) => {
    a.topic.links
      .filter((target) => indexByKey.has(getTopicKey(target)))
      .forEach((target, rank) => {
        const j = indexByKey.get(getTopicKey(target));
        const pairKey = String([Math.min(i, j), Math.max(i, j)]);
        // In a dense map, only a topic's two strongest links are drawn unless it is selected.
        const isMajor = isSparse || rank < 2 || linksByPair.get(pairKey)?.isMajor;
        linksByPair.set(pairKey, { a, b: nodes[j], pairs: target.edges, isMajor });
      });
  });
  const links = [...linksByPair.values()];
  const maxPairCount = Math.max(...links.map((line) => line.pairs));
  for (const line of links) line.weight = (line.pairs / maxPairCount) ** (isSparse ? 0.5 : 0.25);
  return links;
}
