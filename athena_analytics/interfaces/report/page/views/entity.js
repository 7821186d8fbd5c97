// One entity: its neighbourhood, its topics and the reasons for them, its stage values and its
// edges.

import { navigate, makePanelChanges } from "../url_state.js";
import {
  createCode,
  createElement,
  createHeading,
  createIsolatedText,
  createListItem,
  createList,
  createParagraph,
  createMutedText,
  joinNodes,
  createTitle,
} from "../dom.js";
import { buildNeighbourhoodFigure } from "../drawing/neighbourhood.js";
import { createPlot } from "../drawing/plot.js";
import { getTopicColour, getTopicKey, getEntityName } from "../identity.js";
import {
  createTopicChip,
  createEntityLink,
  createOmissionNote,
  renderPagedList,
  createTopicLink,
} from "../links.js";
import { renderDeferred } from "../loading.js";
import { source } from "../sources/source.js";
import {
  formatAmount,
  formatCount,
  formatDate,
  formatNumber,
  formatPercent,
  formatStageValue,
} from "../format.js";
import { renderActivityBadge, renderTopicItem } from "./communities.js";
import { renderEdgeDetails, renderRelation } from "./edges.js";
import { renderPathForm } from "./path.js";
import { renderRelated } from "./related.js";
import { describeOwner } from "./scopes.js";

const JOIN_PAGE_SIZE = 5;

export async function renderEntity(id, result) {
  const entity = await source.getEntity(id, 0, JOIN_PAGE_SIZE);
  const { strongest, degree, aliases = [], activity = [] } = entity;
  return [
    createTitle(createIsolatedText(getEntityName(entity), 200)),
    createMutedText(
      createIsolatedText(id, 200),
      (entity.tenant || entity.user) && [" · ", describeOwner(entity)],
      degree !== null && ` · ${formatCount(degree, "neighbour")}`,
      !entity.bridge_score && " · not a bridge",
    ),
    aliases.length > 0 && createParagraph("The same as ", joinNodes(aliases.map(createEntityLink))),
    renderStatements(entity),
    strongest.length > 0 && renderNeighbourhood(entity),
    createHeading("Belongs to"),
    renderTopicPath(entity),
    entity.weight > 0 &&
      entity.topics.length > 0 && [
        createHeading("Why it is there"),
        await renderWeightBreakdown(entity, result),
      ],
    activity.length > 1 && [
      createHeading("Its activity in each community"),
      createElement(
        "div",
        { className: "events" },
        createList(
          activity.map((entry) =>
            createListItem(createTopicLink(entry, 2), [
              renderActivityBadge(entry),
              formatDate(entry.last_mentioned),
            ]),
          ),
        ),
      ),
    ],
    renderStageValues(entity),
    entity.bridge_score > 0 && [
      createHeading("A bridge to"),
      createElement("div", { id: "joins" }, await renderJoinList(entity)),
    ],
    createHeading(
      source.isLive ? "Edges, heaviest first" : "Strongest neighbours, each with its heaviest edge",
    ),
    // A result that was stored without its edges has no count of neighbours either.
    degree === null
      ? createOmissionNote("These need one more run.")
      : [
          createElement("div", { id: "edges" }, await renderEdgeList(id)),
          renderRelatedAndPath(entity),
        ],
  ];
}

function renderStatements({ statements = [], statement_count: totalCount }) {
  const items = statements.map((text) => createListItem(createIsolatedText(text, 2000)));
  return (
    items.length > 0 && [
      createHeading("Statements"),
      createElement("div", { id: "statements" }, createList(items)),
      totalCount > items.length &&
        createMutedText(`These are the first ${items.length} of ${formatNumber(totalCount)}.`),
    ]
  );
}

function renderTopicPath(entity) {
  if (entity.degree === 0)
    return createParagraph("No community but its own, since it has no neighbour.");
  if (entity.topics.length)
    return createElement(
      "ul",
      { id: "topics", className: "list tree" },
      entity.topics.map(renderTopicItem),
    );
  return createParagraph(
    source.isLive ? createTopicLink(entity) : "No community that this report holds.",
  );
}

function renderNeighbourhood(entity) {
  const count = entity.strongest.length;
  const node = createPlot(
    {
      id: "neighbourhood",
      ariaLabel: "Its strongest neighbours. The list of edges holds the same.",
    },
    (width, height) => buildNeighbourhoodFigure(entity, width, height),
    (id) => navigate(makePanelChanges({ entity: id })),
  );
  node.style.height = `${Math.max(60, 34 * Math.ceil(count / 2))}px`;
  const subject =
    count < entity.degree ? `${formatNumber(count)} of its strongest neighbours` : "Its neighbours";
  return [
    node,
    createElement(
      "p",
      { className: "muted caption" },
      `${subject}, in the colours of their communities.`,
    ),
  ];
}

async function renderWeightBreakdown(entity, result) {
  const ownFraction = entity.own_weight / entity.weight;
  const nextFraction = entity.next_weight / entity.weight;
  const createBarSegment = (topic, fraction) =>
    createElement("span", {
      style: `width: ${100 * fraction}%; background: ${getTopicColour(topic)}`,
    });
  const neighbours = entity.strongest;
  const sameTopicNeighbours = neighbours.filter(
    ({ topic }) => topic && getTopicKey(topic) === getTopicKey(entity.topic),
  );
  return createElement(
    "div",
    { id: "why" },
    createElement(
      "div",
      { className: "shares" },
      createBarSegment(entity, ownFraction),
      entity.next && createBarSegment(entity.next, nextFraction),
    ),
    createParagraph(
      `Of its weight of ${formatAmount(entity.weight)}, ${formatPercent(ownFraction)} goes to its own community`,
      entity.next && nextFraction
        ? [` and ${formatPercent(nextFraction)} to the next, `, createTopicChip(entity.next)]
        : ".",
    ),
    ownFraction < Math.max(nextFraction, 1 - ownFraction - nextFraction) &&
      createParagraph(await explainAssignment(entity, result)),
    entity.topics.length > 1 &&
      sameTopicNeighbours.length > 0 &&
      createParagraph(
        `Its finest topic holds ${sameTopicNeighbours.length} of the ${neighbours.length} neighbours above: `,
        joinNodes(sameTopicNeighbours.slice(0, 3).map(createEntityLink)),
        sameTopicNeighbours.length > 3 ? " and more." : ".",
      ),
  );
}

// Returns the reason why `entity` is not in the community to which it has the most weight.
async function explainAssignment(entity, { backend }) {
  if (backend !== "local" && backend !== "spark")
    return "Another method chose its community, and not by these weights.";
  const rule =
    "Weight alone does not decide: a link to a hub counts for less, entities of one conversation or with " +
    "similar names count as linked, and a large community must draw more than a small one.";
  if (entity.next_weight <= entity.own_weight || !entity.next) return rule;
  const [ownCommunity, nextCommunity] = await Promise.all(
    [entity, entity.next].map((topic) => source.getTopic(getTopicKey(topic))),
  );
  const ownFraction = entity.own_weight / ownCommunity.weight;
  const nextFraction = entity.next_weight / nextCommunity.weight;
  return [
    rule,
    ownFraction > nextFraction &&
      ` Its links are ${formatPercent(ownFraction)} of its own community’s weight, and ${formatPercent(nextFraction)} of the next one’s.`,
  ];
}

function renderStageValues({ stages }) {
  if (!stages)
    return createOmissionNote(
      "This report had no room for stage values and statements, or for the contexts and times of edges.",
    );
  const rows = Object.values(stages).flatMap(({ values, rank }) =>
    Object.entries(values).map(([column, value], i) =>
      createListItem(
        [createCode(column), " ", createElement("bdi", {}, formatStageValue(value))],
        i === 0 && rank && `rank ${formatNumber(rank)}`,
      ),
    ),
  );
  return (
    rows.length > 0 && [
      createHeading("Stage values"),
      createElement("div", { id: "values" }, createList(rows)),
    ]
  );
}

function renderJoinList(entity) {
  return renderPagedList({
    key: "joins",
    size: JOIN_PAGE_SIZE,
    total: entity.bridge_score,
    async fetchPage(offset, limit) {
      const response = await source.getEntity(entity._id, offset, limit);
      return { ...response, items: response.joins };
    },
    render(join) {
      const unnamedCount = join.neighbours - join.via.length;
      const via =
        join.via.length > 0 &&
        createMutedText(
          "through ",
          joinNodes(join.via.map(createEntityLink)),
          unnamedCount > 0 && ` and ${formatNumber(unnamedCount)} more`,
        );
      return createListItem(
        [createTopicLink(join), via],
        formatCount(join.neighbours, "neighbour"),
      );
    },
  });
}

function renderEdgeList(id) {
  return renderPagedList({
    key: "page",
    size: 8,
    fetchPage: (offset, limit) => source.listNeighbours(id, offset, limit),
    render: (edge) =>
      createListItem(
        [
          renderRelation(edge),
          " ",
          createEntityLink(edge),
          " ",
          createTopicChip(edge.topic, 1),
          renderEdgeDetails(edge),
        ],
        formatAmount(edge.weight),
      ),
    empty: "It has none.",
  });
}

function renderRelatedAndPath(entity) {
  if (!source.isLive)
    return createMutedText(
      "For related entities and paths, use ",
      createCode("athena-analytics serve"),
      ".",
    );
  return [
    createHeading("Related"),
    renderDeferred(() => renderRelated(entity)),
    createHeading("Path to another entity"),
    renderPathForm(entity),
  ];
}
