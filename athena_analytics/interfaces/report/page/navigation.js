// Scrolls to the element that the URL refers to, and sets the document's title. The browser cannot
// do so, because that element is rendered only after the URL has changed.

import { SUBJECT_KEYS, getParameter } from "./url_state.js";
import { getElement } from "./dom.js";
import { waitForFirstFrame } from "./drawing/plot.js";
import { waitUntilLoaded } from "./loading.js";

// The first key that changed decides the target. An element lists its keys in `data-url-keys`.
const KEYS_BY_PRIORITY = [
  "to",
  "at",
  "joins",
  "facts",
  "page",
  "topics",
  ...SUBJECT_KEYS,
  "list",
  "order",
  "runs",
  "run",
  "by",
  "bridges",
  "stage",
  "top",
];
const BASE_TITLE = document.title;

let previousParameters = {};
let navigationCount = 0;

// Each history entry stores its scroll position, for Back, Forward and a reload.
history.scrollRestoration = "manual";
for (const type of ["scrollend", "click", "submit"]) {
  addEventListener(type, () => history.replaceState({ scrollY }, ""), { capture: true });
}

export async function scrollToTarget() {
  const navigationNumber = ++navigationCount;
  const savedScrollY = history.state?.scrollY;
  await waitUntilLoaded();
  if (savedScrollY !== undefined) await waitForFirstFrame();
  if (navigationNumber !== navigationCount) return;
  const changedKeys = KEYS_BY_PRIORITY.filter(
    (key) => getParameter(key) !== (previousParameters[key] ?? null),
  );
  previousParameters = Object.fromEntries(KEYS_BY_PRIORITY.map((key) => [key, getParameter(key)]));
  document.title = [...getTitleParts(), BASE_TITLE].join(" · ");
  const isNewSubject = SUBJECT_KEYS.some((key) => changedKeys.includes(key));
  if (
    isNewSubject &&
    document.activeElement === getElement("query") &&
    !getParameter("entity") &&
    !getParameter("community")
  )
    return;
  if (isNewSubject) getElement("panel").querySelector("h2")?.focus({ preventScroll: true });

  const target = changedKeys.filter(getParameter).map(findTarget).find(Boolean);
  if (savedScrollY !== undefined) scrollTo(0, savedScrollY);
  else if (target && target !== getElement("panel")) target.scrollIntoView({ block: "nearest" });
  else if (isNewSubject) revealPanel();
}

export function resetTitle() {
  document.title = BASE_TITLE;
}

const findTarget = (key) => document.querySelector(`[data-url-keys~="${key}"]`);

function getTitleParts() {
  const target = KEYS_BY_PRIORITY.filter(getParameter).map(findTarget).find(Boolean);
  const heading = target?.closest(".card").querySelector("h2");
  return [getParameter("to") && `Path to ${getParameter("to")}`, heading?.textContent].filter(
    Boolean,
  );
}

function revealPanel() {
  const { top } = getElement("explorer").getBoundingClientRect();
  if (top < 0 || top > innerHeight / 2) getElement("search").scrollIntoView();
}
