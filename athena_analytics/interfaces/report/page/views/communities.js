// The list of all communities, which is the panel's initial view, and the list items of topics.

import { getParameter } from "../url_state.js";
import { createElement, createListItem, createMutedText, createTitle } from "../dom.js";
import { renderPagedList, createTabs, createTopicLink } from "../links.js";
import { source } from "../sources/source.js";
import { formatCount, formatDate } from "../format.js";

export async function renderCommunities(result) {
  return [
    await renderTopicList(createTitle("Communities"), null, {
      key: "list",
      size: 10,
      total: result.community_count,
      empty: "The graph has none.",
    }),
    result.lone_count > 0 &&
      createMutedText(
        `Not listed: ${formatCount(result.lone_count, "entity", "entities")} without a neighbour.`,
      ),
  ];
}

// Returns a paged list of the children of `parent`. If they have activity, it can be sorted by
// that.
export async function renderTopicList(heading, parent, paging) {
  const order = getParameter("order") === "activity" ? "activity" : "size";
  const fetchPage = (offset, limit) => source.listTopics(parent, offset, limit, order);
  const hasTimes = (await fetchPage(0, paging.size)).items.some((topic) => topic.activity);
  return [
    createElement(
      "div",
      { className: "row spread" },
      heading,
      hasTimes &&
        createTabs("order", { size: "Largest", activity: "Most active" }, order, paging.key),
    ),
    await renderPagedList({ ...paging, fetchPage, render: renderTopicItem }),
  ];
}

export const renderTopicItem = (topic) =>
  createListItem(createTopicLink(topic), [
    renderActivityBadge(topic.activity),
    formatCount(topic.size, "member"),
  ]);

export function renderActivityBadge(activity) {
  if (!activity) return null;
  const properties = {
    className: `state ${activity.state}`,
    title: `Last mentioned on ${formatDate(activity.last_mentioned)}`,
  };
  return [createElement("span", properties, activity.state), " "];
}
