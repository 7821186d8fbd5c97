// The form that asks for a key or a token, and the line that says whose it is.

import { getElement, setChildrenIfChanged } from "../dom.js";
import { hasKey, storeKey, removeKey, keyEvents } from "../sources/requests.js";
import { settings } from "../embedded_data.js";
import { describeOwner } from "./scopes.js";

const CAPTIONS_BY_CREDENTIAL = {
  operator: "Signed in with the API key",
  read_key: "Signed in with the read key, which cannot start or cancel a run",
  service_key: "Signed in with Athena’s key for all tenants",
  tenant_key: "Signed in with the key of ",
  token: "Signed in with the token of ",
};

export const isSigningIn = () => !getElement("sign-in").hidden;

// Calls `onSignedIn` now if no key is needed, and whenever a key is submitted.
export function initSignIn(onSignedIn) {
  let hasShownData = false;
  getElement("sign-in").onsubmit = (event) => {
    event.preventDefault();
    storeKey(getElement("key").value);
    getElement("key").value = "";
    // The hidden page holds what the previous credential could read.
    if (hasShownData) return location.reload();
    setFormVisible(false);
    onSignedIn();
  };
  getElement("sign-out").onclick = () => {
    removeKey();
    history.replaceState(null, "", location.pathname + location.search);
    location.reload();
  };
  keyEvents.addEventListener("rejected", () => {
    hasShownData = !getElement("identity").hidden;
    getElement("wrong-key").hidden = false;
    setFormVisible(true);
  });
  if (settings.keyed && !hasKey()) setFormVisible(true);
  else onSignedIn();
}

export function showIdentity(caller) {
  getElement("identity").hidden = !settings.keyed;
  setChildrenIfChanged(
    getElement("credential"),
    CAPTIONS_BY_CREDENTIAL[caller.credential],
    caller.tenant && describeOwner(caller),
    ".",
  );
}

function setFormVisible(isVisible) {
  getElement("sign-in").hidden = !isVisible;
  getElement("page").hidden = isVisible;
  if (isVisible) getElement("key").focus();
}
