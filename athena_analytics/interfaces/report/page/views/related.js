// The entities that are most related to one entity, on the served page.

import { createElement, createListItem, createList, createMutedText, joinNodes } from "../dom.js";
import { createEntityLink, createOmissionNote } from "../links.js";
import { source } from "../sources/source.js";

const RELATED_COUNT = 6;

export async function renderRelated(entity) {
  const { items, cut_short: isTruncated } = await source.listRelated(entity._id, RELATED_COUNT);
  const renderItem = (related) =>
    createListItem(
      createEntityLink(related),
      related.via.length > 1
        ? ["through ", joinNodes(related.via.slice(1).map(createEntityLink))]
        : "a neighbour",
    );
  return createElement(
    "div",
    { id: "related" },
    items.length
      ? createList(items.map(renderItem))
      : createMutedText("Nothing is connected to it."),
    isTruncated &&
      items.length > 0 &&
      createOmissionNote("These are estimated from the nearest part of the graph."),
  );
}
