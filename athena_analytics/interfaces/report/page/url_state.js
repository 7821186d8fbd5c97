// The page's state. All of it is in the URL fragment, so that Back and new tabs work.
//
//   tenant, user              The scope. An empty value stands for none.
//   owner, scopes             The search text and the page of the list of scopes.
//   community, entity, find   What the panel shows: a topic's id as JSON, an id, or a search.
//   view                      `duplicates`, if the panel shows those instead.
//   order                     `activity` sorts topics by activity instead of size.
//   list                      The page of the list of communities.
//   page, topics, joins, facts  The pages of the panel's other lists.
//   at                        The run after which a topic's label and members are shown.
//   to                        The target of a path from the entity.
//   by, bridges               The ranking of bridges, and its page.
//   run                       The run whose changes are shown.
//   runs                      The page of the list of runs.
//   stage, top                The stage whose top entities are shown, and its page.

export const SUBJECT_KEYS = ["community", "entity", "find", "view"];
const SUBJECT_DETAIL_KEYS = [...SUBJECT_KEYS, "page", "topics", "joins", "facts", "to", "at"];
// The last two outlast a change of subject, so that the list of communities is as it was left.
export const PANEL_KEYS = [...SUBJECT_DETAIL_KEYS, "order", "list"];

const changesByAnchor = new WeakMap();
const listeners = [];

const parseFragment = () => new URLSearchParams(location.hash.slice(1));

export const getParameter = (key) => parseFragment().get(key) || null;

// Returns the query parameters that identify the selected scope.
export const getScope = () =>
  Object.fromEntries([...parseFragment()].filter(([key]) => key === "tenant" || key === "user"));

// Returns a string that differs whenever the value of one of `keys` does.
export const serializeParameters = (keys) => JSON.stringify(keys.map(getParameter));

// Returns the 1-based page number in the parameter `key`, or 1 if it is missing or invalid.
export function getPageNumber(key) {
  const number = Number(getParameter(key));
  return Number.isSafeInteger(number) && number > 0 ? number : 1;
}

// Returns the changes that reset the parameters of the panel's subject, and then set those in `subject`.
export function makePanelChanges(subject = {}) {
  return { ...Object.fromEntries(SUBJECT_DETAIL_KEYS.map((key) => [key, null])), ...subject };
}

// Returns the current fragment with `changes` applied. A null value removes its key.
function buildFragment(changes) {
  const updated = parseFragment();
  updated.delete("all");
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) updated.delete(key);
    else updated.set(key, value);
  }
  return `#${String(updated) || "all"}`; // An empty fragment would scroll to the top.
}

// Keeps the `href` of `anchor` equal to the current URL with `changes` applied, and returns
// `anchor`.
export function bindAnchor(anchor, changes) {
  changesByAnchor.set(anchor, changes);
  anchor.href = buildFragment(changes);
  return anchor;
}

// Applies `changes` to the URL. With `replace`, no history entry is added.
export function navigate(changes, { replace = false } = {}) {
  const updated = buildFragment(changes);
  if (updated === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", updated);
  notifyListeners();
}

export const addChangeListener = (listener) => listeners.push(listener);

function notifyListeners() {
  for (const anchor of document.links) {
    if (changesByAnchor.has(anchor)) anchor.href = buildFragment(changesByAnchor.get(anchor));
  }
  for (const listener of listeners) listener();
}

addEventListener("hashchange", notifyListeners);
