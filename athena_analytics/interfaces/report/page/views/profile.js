// The profile of the scope's user: what an agent would put in its system prompt.

import { getScope } from "../url_state.js";
import {
  createElement,
  createHeading,
  createIsolatedText,
  createListItem,
  createList,
  createMutedText,
  joinNodes,
} from "../dom.js";
import { createEntityLink, createTopicLink } from "../links.js";
import { source } from "../sources/source.js";
import { formatDate } from "../format.js";
import { renderActivityBadge } from "./communities.js";

const MAX_ITEM_COUNT = 4;

export async function renderProfile({ result }) {
  // A report has no profile, and neither has a result that was stored without its edges.
  if (!source.isLive || !result.topic_counts) return [];
  const profile = await source.getProfile();
  if (!profile.speakers.length && !Object.keys(getScope()).length) return [];
  const columns = [
    renderColumn("Active subjects", profile.subjects, renderSubject),
    renderColumn("Struggles", profile.struggles, renderFactObject),
    renderColumn("Traits", profile.traits, renderFactObject),
    renderColumn("New since the last run", profile.recent, renderFactObject),
    renderColumn("Dropped subjects", profile.dropped, renderSubject),
  ].filter(Boolean);
  return [
    createElement(
      "h2",
      {},
      "Profile",
      profile.speakers.length > 0 && [" of ", joinNodes(profile.speakers.map(createEntityLink))],
    ),
    columns.length
      ? createElement("div", { className: "columns" }, columns)
      : createMutedText("Nothing is known about this user yet."),
  ];
}

function renderColumn(heading, items, renderItem) {
  return (
    items.length > 0 &&
    createElement(
      "div",
      {},
      createHeading(heading),
      createList(items.slice(0, MAX_ITEM_COUNT).map(renderItem)),
    )
  );
}

function renderSubject(subject) {
  const aside =
    subject.state === "dormant"
      ? formatDate(subject.last_mentioned)
      : subject.state && renderActivityBadge(subject);
  return createListItem(createTopicLink(subject, 2), aside);
}

const renderFactObject = (fact) =>
  createListItem(
    fact.target ? createEntityLink(fact.target) : createIsolatedText(fact.context, 200),
    fact.time && formatDate(fact.time),
  );
