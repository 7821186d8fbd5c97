// Links to topics and entities, and between the pages of a list.

import { makePanelChanges, getPageNumber, bindAnchor } from "./url_state.js";
import {
  createElement,
  createIsolatedText,
  createList,
  createMutedText,
  joinNodes,
} from "./dom.js";
import { getTopicColour, getTopicKey, getEntityName, getTopicNames } from "./identity.js";
import { source } from "./sources/source.js";
import { formatNumber } from "./format.js";

// Ignore the second click of a double click: it would hit the content that the first one loaded.
addEventListener(
  "click",
  (event) => {
    if (
      event.detail < 2 ||
      !event.target.closest(".plot, a.entity, a.community, #trigger, #cancel, #options:not([open])")
    )
      return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);

export function createLink(changes, properties, ...children) {
  return bindAnchor(createElement("a", properties, children), changes);
}

// Returns a link that opens `key` in the panel, or plain text if the report lacks it.
function createSubjectLink(subject, key, ...children) {
  return source.hasSubject(subject, key)
    ? createLink(makePanelChanges({ [subject]: key }), { className: subject }, children)
    : createElement("span", { className: subject }, children);
}

export const createEntityLink = (entity) =>
  createSubjectLink("entity", entity._id, createIsolatedText(getEntityName(entity)));

export function createColourDot(topic) {
  const node = createElement("span", { className: "dot" });
  node.style.background = getTopicColour(topic);
  return node;
}

// Returns the first `maxNameCount` names of `topic`. Names may contain commas, so dots separate
// them.
export function createTopicLabel(topic, maxNameCount = Infinity) {
  const names = getTopicNames(topic);
  // Legacy formats store a whole label as one name, so a single name may be three times as long.
  const maxLength = names.length === 1 && maxNameCount > 2 ? 120 : 40;
  return joinNodes(
    names.slice(0, maxNameCount).map((name) => createIsolatedText(name, maxLength)),
    "\u00a0· ",
  );
}

export function createTopicLink(topic, maxNameCount = Infinity) {
  if (!topic || topic.community_id === null) return "no community";
  return createSubjectLink(
    "community",
    getTopicKey(topic),
    createColourDot(topic),
    createTopicLabel(topic, maxNameCount),
  );
}

export const createTopicChip = (topic, maxNameCount = 2) =>
  createElement("span", { className: "chip" }, createTopicLink(topic, maxNameCount));

export const createHomeLink = () => createLink(makePanelChanges(), {}, "All communities");

// Returns a row of links that set the parameter `key` and reset `pageKey`. `choices` maps each
// value to its caption.
export function createTabs(key, choices, selected, pageKey) {
  return createElement(
    "div",
    { className: "switch" },
    Object.entries(choices).map(([value, text]) =>
      createLink(
        { [key]: value, [pageKey]: null },
        { id: `${key}-${value}`, ariaCurrent: String(value === selected) },
        text,
      ),
    ),
  );
}

// Returns the page of a list whose number is in the URL parameter `key`.
//
// `fetchPage` takes an offset and a limit. If the list ends before `total`, the last page has a
// note.
export async function renderPagedList({ key, size, total, fetchPage, render, empty }) {
  const pageNumber = getPageNumber(key);
  const offset = (pageNumber - 1) * size;
  const page = await fetchPage(offset, size);
  const createPageLink = (targetPage, text) =>
    createLink(
      { [key]: targetPage > 1 ? targetPage : null },
      { id: `${key}-${text.toLowerCase()}` },
      text,
    );
  if (!page.items.length && pageNumber > 1)
    return createMutedText("The list has no such page. ", createPageLink(1, "Start"));

  const end = offset + page.items.length;
  const totalCount = total ?? page.total;
  const isLast = page.next_offset === null;
  const omittedCount = isLast && totalCount > end ? totalCount - end : 0;
  const pager =
    (pageNumber > 1 || !isLast) &&
    createElement(
      "nav",
      { className: "pager muted", ariaLabel: "Pages" },
      createElement(
        "span",
        {},
        `${formatNumber(offset + 1)}–${formatNumber(end)}`,
        totalCount && ` of ${formatNumber(totalCount)}`,
      ),
      pageNumber > 1 && createPageLink(pageNumber - 1, "Previous"),
      !isLast && createPageLink(pageNumber + 1, "Next"),
    );
  return createScrollTarget(
    key,
    page.items.length
      ? createList(page.items.map(render))
      : !omittedCount && createMutedText(empty),
    pager,
    omittedCount > 0 &&
      createOmissionNote(
        `${source.isLive ? "The list leaves" : "This report leaves"} out ${formatNumber(omittedCount)}${end ? " more" : ""}.`,
      ),
    isLast && !omittedCount && page.note && createOmissionNote(page.note),
  );
}

// Returns a container to which the page scrolls when the URL parameter `key` changes.
export function createScrollTarget(key, ...children) {
  const node = createElement("div", {}, children);
  node.dataset.urlKeys = key;
  return node;
}

export const createOmissionNote = (text) =>
  createElement("p", { className: "muted omission" }, text);
