// Creates DOM elements. Users' text only ever becomes a text node, so it is never parsed as markup.

import { formatUserText } from "./format.js";

export const getElement = (id) => document.getElementById(id);

// Flattens nested arrays of `children`, and drops the falsy ones.
const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...flattenChildren(children));
  return node;
}

export const setChildren = (node, ...children) =>
  node.replaceChildren(...flattenChildren(children));

// Replaces the children of `node` only if the HTML differs, so that polling keeps focus and
// selection.
export function setChildrenIfChanged(node, ...children) {
  const candidate = createElement("div", {}, children);
  if (candidate.innerHTML !== node.innerHTML) setChildren(node, [...candidate.childNodes]);
}

export const createParagraph = (...children) => createElement("p", {}, children);
export const createMutedText = (...children) =>
  createElement("p", { className: "muted" }, children);
export const createTitle = (...children) => createElement("h2", { tabIndex: -1 }, children);
export const createHeading = (text) => createElement("h3", {}, text);
export const createCode = (text) => createElement("code", {}, text);
export const createList = (items) => createElement("ul", { className: "list" }, items);
export const joinNodes = (nodes, separator = ", ") =>
  nodes.map((node, i) => [i > 0 && separator, node]);

// Returns a <bdi> with `text`, so that its writing direction cannot affect the surrounding text.
export const createIsolatedText = (text, maxLength = 80) =>
  createElement("bdi", {}, formatUserText(text, maxLength));

export function createListItem(content, aside) {
  return createElement(
    "li",
    {},
    createElement("div", {}, content),
    aside && createElement("span", { className: "aside muted" }, aside),
  );
}
