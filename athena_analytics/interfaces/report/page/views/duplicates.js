// The pairs of entities that are likely duplicates.

import {
  createCode,
  createListItem,
  createParagraph,
  createMutedText,
  createTitle,
} from "../dom.js";
import { createTopicChip, renderPagedList } from "../links.js";
import { source } from "../sources/source.js";
import { renderEntityWithId } from "./search.js";

export async function renderDuplicates() {
  return [
    createTitle("Likely duplicates"),
    createMutedText(
      "The surest come first. To have pairs treated as one, write them with ",
      createCode("duplicates --out FILE.csv"),
      ", delete the wrong ones, and give the file to ",
      createCode("run --aliases"),
      ".",
    ),
    await renderPagedList({
      key: "page",
      size: 8,
      fetchPage: source.listDuplicates,
      render: ({ entities, reason }) =>
        createListItem([
          entities.map((entity) =>
            createParagraph(renderEntityWithId(entity), " ", createTopicChip(entity.topic, 1)),
          ),
          createMutedText(`Why: ${reason}`),
        ]),
      empty: "None was found.",
    }),
  ];
}
