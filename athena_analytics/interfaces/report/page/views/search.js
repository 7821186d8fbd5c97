// The search box, and the entities, facts and topics that it finds.

import { navigate, makePanelChanges, getParameter } from "../url_state.js";
import {
  getElement,
  createCode,
  createElement,
  createHeading,
  createIsolatedText,
  createListItem,
  createMutedText,
  createTitle,
} from "../dom.js";
import { createTopicChip, createEntityLink, renderPagedList, createTopicLink } from "../links.js";
import { renderDeferred } from "../loading.js";
import { bindSearchInput } from "../search_input.js";
import { source } from "../sources/source.js";
import { formatAmount, formatCount } from "../format.js";
import { renderTopicItem } from "./communities.js";
import { renderEdgeDetails, renderRelation } from "./edges.js";

const FACT_PAGE_SIZE = 8;

export function initSearch() {
  const input = getElement("query");
  if (!source.isLive) input.placeholder = "Find an entity or a topic by name";
  const submitSearch = bindSearchInput(input, "find", (find) =>
    // A search adds one history entry, and not one per keystroke.
    navigate(makePanelChanges({ find }), { replace: Boolean(getParameter("find")) }),
  );
  getElement("search").onsubmit = (event) => {
    event.preventDefault();
    submitSearch();
  };
}

export async function renderSearch(text, result) {
  const renderSection = (id, name, paging) =>
    renderPagedList({ empty: "None was found.", ...paging }).then((content) => [
      createHeading(name),
      createElement("div", { id }, content),
    ]);
  // If no entity's name matches, the text is a question, and its facts come first.
  const isName = (await source.findEntities(text, 0, 10)).items.length > 0;
  return [
    createTitle("Search for “", createIsolatedText(text), "”"),
    (isName || !source.isLive) &&
      (await renderSection("found", "Entities", {
        key: "page",
        size: 10,
        fetchPage: (offset, limit) => source.findEntities(text, offset, limit),
        render: (entity) => renderMatch(entity, createEntityLink(entity)),
      })),
    source.isLive
      ? renderDeferred(async () =>
          renderSection("facts", "Facts, best first", {
            key: "facts",
            size: FACT_PAGE_SIZE,
            fetchPage: (offset, limit) => source.recallFacts(text, offset, limit),
            render: (fact) => renderFact({ ...fact, direction: result.directed ? "out" : "both" }),
            empty: describeNoFacts(await source.recallFacts(text, 0, FACT_PAGE_SIZE), isName),
          }),
        )
      : [
          await renderSection("found-topics", "Topics, largest first", {
            key: "topics",
            size: 5,
            fetchPage: (offset, limit) => source.findTopics(text, offset, limit),
            render: renderTopicItem,
          }),
          createMutedText(
            "For the facts that answer a question, use ",
            createCode("athena-analytics serve"),
            " or ",
            createCode("recall"),
            ".",
          ),
        ],
  ];
}

function describeNoFacts({ hidden_count: hiddenCount }, hasEntities) {
  if (hiddenCount)
    return `${formatCount(hiddenCount, "fact is", "facts are")} hidden for low confidence. An entity’s page lists all its edges.`;
  return hasEntities ? "Choose an entity to see its edges." : "No entity or fact matches that.";
}

function renderFact(fact) {
  return createListItem(
    [
      createEntityLink(fact.source),
      fact.target && [" ", renderRelation(fact), " ", createEntityLink(fact.target)],
      " ",
      createTopicChip(fact.topic, 1),
      renderEdgeDetails(fact),
    ],
    fact.target && `weight ${formatAmount(fact.weight)}`,
  );
}

export const renderEntityWithId = (entity, link = createEntityLink(entity)) => [
  link,
  " ",
  createElement("span", { className: "muted" }, createIsolatedText(entity._id, 50)),
];

export const renderMatch = (entity, link) =>
  createListItem([
    renderEntityWithId(entity, link),
    entity.topic && createMutedText(createTopicLink(entity.topic)),
  ]);
