// The top bridges, in the ranking that the URL selects.

import { getParameter } from "../url_state.js";
import { createElement, createListItem, createMutedText } from "../dom.js";
import { createTopicChip, createEntityLink, renderPagedList, createTabs } from "../links.js";
import { source } from "../sources/source.js";
import { formatAmount, formatCount, formatNumber } from "../format.js";

const RANKINGS = {
  importance: {
    name: "Most important",
    description:
      "By importance: how much an entity belongs to both its own community and the next.",
    formatValue: (bridge) =>
      bridge.importance !== null && formatAmount(Number(bridge.importance.toPrecision(3))),
  },
  score: {
    name: "Widest",
    description:
      "By bridge score: the number of other communities in which an entity has neighbours.",
    formatValue: (bridge) => `score ${formatNumber(bridge.bridge_score)}`,
  },
};

export async function renderBridges({ result }) {
  const by = getParameter("by") === "score" ? "score" : "importance";
  const captions = Object.fromEntries(
    Object.entries(RANKINGS).map(([key, { name }]) => [key, name]),
  );
  return [
    createElement(
      "div",
      { className: "row spread" },
      createElement("h2", {}, "Top bridges"),
      createTabs("by", captions, by, "bridges"),
    ),
    createMutedText(RANKINGS[by].description),
    await renderPagedList({
      key: "bridges",
      size: 10,
      total: result.bridge_count,
      fetchPage: (offset, limit) => source.listBridges(by, offset, limit),
      render: (bridge) =>
        createListItem(
          describeBridge(bridge, (by === "importance" && bridge.next) || bridge.joins),
          RANKINGS[by].formatValue(bridge),
        ),
      empty: "No entity has a neighbour in another community.",
    }),
  ];
}

function describeBridge(bridge, otherCommunity) {
  const remainingCount = bridge.bridge_score - (otherCommunity ? 1 : 0);
  return [
    createEntityLink(bridge),
    " connects ",
    createTopicChip(bridge),
    " with ",
    otherCommunity && [createTopicChip(otherCommunity), remainingCount > 0 && " and "],
    remainingCount > 0 && formatCount(remainingCount, "other"),
  ];
}
