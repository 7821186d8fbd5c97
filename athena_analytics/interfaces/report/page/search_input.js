// A text input whose value is kept in a parameter of the URL.

import { addChangeListener, getParameter } from "./url_state.js";

const DEBOUNCE_MS = 200;

// Shows the parameter `key` in `input`, and passes its text or null to `onSearch` once typing pauses.
// Returns a function that calls `onSearch` immediately.
export function bindSearchInput(input, key, onSearch) {
  let timer;
  function submitSearch() {
    clearTimeout(timer);
    onSearch(input.value.trim() || null);
  }
  function syncWithUrl() {
    clearTimeout(timer);
    const text = getParameter(key) ?? "";
    if (input.value.trim() !== text) input.value = text;
  }
  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(submitSearch, DEBOUNCE_MS);
  };
  addChangeListener(syncWithUrl);
  syncWithUrl();
  return submitSearch;
}
