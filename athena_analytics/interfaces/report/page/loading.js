// Renders sections asynchronously, and shows an error with a Retry button if a request fails.

import {
  getElement,
  createElement,
  setChildren,
  createIsolatedText,
  createMutedText,
} from "./dom.js";
import { RequestError } from "./sources/requests.js";

const pendingByNode = new WeakMap();
const retryByNotice = new WeakMap();

// Sets the children of `node` to the result of `render`, unless a later call supersedes this one.
export async function renderInto(node, render) {
  const pending = render().catch((error) => {
    if (!(error instanceof RequestError)) throw error;
    // A 409 means that the query needs another run, so a retry cannot help.
    return error.status === 409
      ? createMutedText(error.message)
      : createErrorNotice(error, () => renderInto(node, render));
  });
  pendingByNode.set(node, pending);
  node.ariaBusy = "true";
  const content = await pending;
  if (pendingByNode.get(node) !== pending) return;
  // Pager links are recreated: keep the focus on the same link, or else on its sibling.
  const focusedId = node.contains(document.activeElement) && document.activeElement.id;
  setChildren(node, content);
  node.ariaBusy = null;
  if (!focusedId) return;
  const siblingSelector = `.pager [id^="${focusedId.split("-")[0]}-"]`;
  (getElement(focusedId) ?? node.querySelector(siblingSelector))?.focus({ preventScroll: true });
}

// Empties `node`, and discards any content that is still loading for it.
export function clearNode(node) {
  pendingByNode.delete(node);
  node.ariaBusy = null;
  setChildren(node);
}

// Resolves once no section is loading.
export async function waitUntilLoaded() {
  for (let loadingNode; (loadingNode = document.querySelector("[aria-busy]"));)
    await pendingByNode.get(loadingNode);
}

// Returns an element that `render` fills later, so that a slow response does not delay its parent.
export function renderDeferred(render) {
  const node = createElement("div", {});
  renderInto(node, render);
  return node;
}

// One outage may fail several sections, so any Retry button retries all of them.
export function retryFailedSections() {
  for (const notice of document.querySelectorAll(".failure")) retryByNotice.get(notice)();
}

function createErrorNotice(error, retry) {
  const notice = createElement(
    "p",
    { className: "failure notice bad", role: "alert" },
    createIsolatedText(error.message, 400),
    " ",
    createElement("button", { onclick: retryFailedSections }, "Retry"),
  );
  retryByNotice.set(notice, retry);
  return notice;
}
