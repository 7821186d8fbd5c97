// The map of one level of the topic tree, with breadcrumbs.

import { navigate, makePanelChanges, getParameter } from "../url_state.js";
import { createElement, createMutedText, joinNodes } from "../dom.js";
import { createPlot } from "../drawing/plot.js";
import { getTopicCapacity, buildTopicsFigure } from "../drawing/topics.js";
import { getTopicKey, getEntityName, getTopicNames } from "../identity.js";
import { createHomeLink, createTopicLink } from "../links.js";
import { source } from "../sources/source.js";
import { formatCount, formatNumber, formatUserText } from "../format.js";

const MAX_TOPIC_COUNT = 24;
const JOIN_PAGE_SIZE = 200;
const MAX_JOIN_COUNT = 2000;

export async function renderMap({ result }) {
  const { trail = [], parent = null, selected, focus, getCaption } = await loadScene();
  const { items } = await source.listTopics(parent && getTopicKey(parent), 0, MAX_TOPIC_COUNT);
  const total = parent ? parent.child_count : result.community_count;
  const breadcrumbs = [
    trail.length ? createHomeLink() : "All communities",
    ...trail.map((topic) => createTopicLink(topic, 2)),
  ];
  const caption = createMutedText();

  function buildFigure(width, height, capacity = getTopicCapacity(width, height)) {
    const topics = items.slice(0, capacity);
    const isAdded = selected && !topics.some((topic) => getTopicKey(topic) === focus.key);
    if (isAdded) topics.splice(-1, 1, selected);
    const nouns = parent ? ["topic", "topics"] : ["community", "communities"];
    let prefix = "";
    if (topics.length !== total) {
      prefix = isAdded
        ? `The ringed one and the ${topics.length - 1} largest of `
        : `The ${topics.length} largest of `;
    }
    const hint =
      getCaption?.(topics) ?? "Lines are the strongest links. Choose a circle to look inside.";
    const legend =
      !focus && topics.some((topic) => topic.activity)
        ? " ▲\u00a0marks a growing one; pale ones are fading, and the palest dormant."
        : "";
    caption.textContent = `${prefix}${formatCount(total, ...nouns)}${parent ? ` in “${formatUserText(getTopicNames(parent)[0], 40)}”` : ""}. ${hint}${legend}`;
    const figure = buildTopicsFigure(topics, focus, width, height);
    return figure.fits ? figure : buildFigure(width, height, topics.length - 1);
  }

  const ariaLabel = "Map of the largest topics. The panel lists the same.";
  return [
    createElement("nav", { id: "trail", ariaLabel: "Trail" }, joinNodes(breadcrumbs, " › ")),
    caption,
    items.length > 0 &&
      createPlot({ id: "map", ariaLabel }, buildFigure, (key) =>
        navigate(makePanelChanges({ community: key })),
      ),
  ];
}

// Returns, for the URL, the `parent` whose children are drawn and the `focus` that highlights some.
async function loadScene() {
  try {
    if (getParameter("entity")) return await loadEntityScene(getParameter("entity"));
    if (getParameter("community"))
      return makeTopicScene(await source.getTopic(getParameter("community")));
  } catch (error) {
    if (error.status !== 404) throw error; // The panel reports the 404.
  }
  return {};
}

function makeTopicScene(topic) {
  if (topic.size === 1 && topic.weight === 0) return {}; // An isolated entity has no circle.
  const trail = [...topic.trail, topic];
  if (topic.child_count) return { trail, parent: topic };
  const linkedKeys = new Set(topic.links.map(getTopicKey));
  return {
    trail,
    parent: topic.trail.at(-1),
    selected: topic,
    focus: { key: getTopicKey(topic), isHighlighted: (key) => linkedKeys.has(key) },
    getCaption: () => "The ringed one has no finer topics. Those most linked to it are lit.",
  };
}

async function loadEntityScene(id) {
  const entity = await source.getEntity(id, 0, JOIN_PAGE_SIZE);
  if (entity.community_id === null || entity.degree === 0) return {};
  const reachedKeys = new Set(entity.joins.map(getTopicKey));
  for (let page = entity; page.next_offset !== null && page.next_offset < MAX_JOIN_COUNT;) {
    page = await source.getEntity(id, page.next_offset, JOIN_PAGE_SIZE);
    for (const join of page.joins) reachedKeys.add(getTopicKey(join));
  }
  // Grey means that the entity does not reach a community, which requires the complete list.
  const isComplete = reachedKeys.size >= entity.bridge_score;
  function getCaption(topics) {
    const prefix = `That of ${formatUserText(getEntityName(entity), 40)} is ringed`;
    if (!entity.bridge_score) return `${prefix}, and it reaches no other.`;
    if (!isComplete)
      return `${prefix}. Not all of the ${formatNumber(entity.bridge_score)} that it reaches are known here, so none is grey.`;
    const offMapCount =
      reachedKeys.size - topics.filter((topic) => reachedKeys.has(getTopicKey(topic))).length;
    return `${prefix}, and those that it reaches are lit${offMapCount ? `; ${formatNumber(offMapCount)} more are off the map` : ""}.`;
  }
  return {
    selected:
      source.hasSubject("community", getTopicKey(entity)) &&
      (await source.getTopic(getTopicKey(entity))),
    focus: {
      key: getTopicKey(entity),
      isHighlighted: (key) => !isComplete || reachedKeys.has(key),
    },
    getCaption,
  };
}
