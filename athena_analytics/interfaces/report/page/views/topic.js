// One topic at any level: its history, subtopics, members and links.

import {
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
import {
  createColourDot,
  createEntityLink,
  createTopicLabel,
  renderPagedList,
  createTopicLink,
} from "../links.js";
import { renderDeferred } from "../loading.js";
import { source } from "../sources/source.js";
import { formatCount, formatDate, formatNumber, formatPercent } from "../format.js";
import { renderActivityBadge, renderTopicList } from "./communities.js";
import { renderTopicHistory } from "./history.js";

export async function renderTopic(key) {
  let topic;
  try {
    topic = await source.getTopic(key);
  } catch (error) {
    if (error.status !== 404 || !source.isLive) throw error;
    return renderEndedTopic(key);
  }
  const [children, members] = await Promise.all([
    topic.child_count > 0 &&
      renderTopicList(createHeading("Topics inside"), key, {
        key: "topics",
        size: 8,
        total: topic.child_count,
      }),
    renderPagedList({
      key: "page",
      size: 10,
      total: topic.size,
      fetchPage: (offset, limit) => source.listMembers(key, offset, limit),
      render: (member) =>
        createListItem(
          createEntityLink(member),
          member.bridge_score > 0 &&
            `reaches ${formatCount(member.bridge_score, "other community", "other communities")}`,
        ),
    }),
  ]);
  const collections = Object.entries(topic.collections).sort((a, b) => b[1] - a[1]);
  return [
    createTitle(createColourDot(topic), createTopicLabel(topic)),
    createMutedText(
      topic.trail.length ? "Topic " : "Community ",
      createIsolatedText(key),
      ` · ${formatCount(topic.size, "member")}`,
      collections.length > 0 && ": ",
      joinNodes(
        collections.map(([name, size]) => [
          createIsolatedText(name),
          `\u00a0${formatNumber(size)}`,
        ]),
      ),
    ),
    topic.cohesion !== null &&
      createElement(
        "p",
        { className: "lead" },
        `Its cohesion is ${formatPercent(topic.cohesion)}: that share of its members’ neighbours are members too.`,
      ),
    topic.activity &&
      createParagraph(
        renderActivityBadge(topic.activity),
        `Last mentioned on ${formatDate(topic.activity.last_mentioned)}.`,
      ),
    renderDeferred(() => renderTopicHistory(key)),
    children && createElement("div", { id: "children" }, children),
    createHeading(`Members, ${source.memberOrder}`),
    createElement("div", { id: "members" }, members),
    topic.links.length > 0 && [
      createHeading("Strongest links, in pairs of neighbours"),
      createList(
        topic.links.map((target) =>
          createListItem(createTopicLink(target), formatCount(target.edges, "pair")),
        ),
      ),
    ],
  ];
}

// Throws a 404 if no retained run had the topic `key` either.
async function renderEndedTopic(key) {
  const { topic } = await source.getHistory(key);
  return [
    createTitle(createColourDot(topic), createTopicLabel(topic)),
    createMutedText(
      "This topic has ended.",
      !topic.names.length && " The names in its label were erased.",
    ),
    await renderTopicHistory(key),
  ];
}
