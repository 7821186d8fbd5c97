// The top entities of the stage that the URL selects.

import { getParameter } from "../url_state.js";
import { createElement, createListItem } from "../dom.js";
import { createTopicChip, createEntityLink, renderPagedList, createTabs } from "../links.js";
import { source } from "../sources/source.js";
import { formatAmount } from "../format.js";

export async function renderStages({ stages }) {
  if (!stages.length) return [];
  const stage = stages.includes(getParameter("stage")) ? getParameter("stage") : stages[0];
  const captions = Object.fromEntries(stages.map((name) => [name, name]));
  return [
    createElement(
      "div",
      { className: "row spread" },
      createElement("h2", {}, "Top entities by stage"),
      createTabs("stage", captions, stage, "top"),
    ),
    await renderPagedList({
      key: "top",
      size: 10,
      fetchPage: (offset, limit) => source.listTopEntities(stage, offset, limit),
      render: (entity) =>
        createListItem(
          [createEntityLink(entity), " ", createTopicChip(entity.topic)],
          formatAmount(entity.value),
        ),
      empty: "No entity has a value.",
    }),
  ];
}
