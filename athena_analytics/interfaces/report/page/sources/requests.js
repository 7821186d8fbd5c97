// HTTP requests to the service, and the API key that they carry.

import { parseJson } from "../identity.js";

const TIMEOUT_SECONDS = 10;
const JWT_PATTERN = /^eyJ[\w-]*\.[\w-]+\.[\w-]+$/;

// A failed request. `status` is its HTTP status, or undefined if there was no response.
export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Dispatches "rejected" when the service responds with 401.
export const keyEvents = new EventTarget();

export const hasKey = () => sessionStorage.getItem("key") !== null;

export const removeKey = () => sessionStorage.removeItem("key");

export function storeKey(key) {
  // A header can carry only printable ASCII, so no valid key has other characters.
  sessionStorage.setItem("key", key.trim().replace(/[^ -~]/g, "?"));
}

export const getJson = (path, query = {}) =>
  sendRequest(`${path}?${new URLSearchParams(query)}`, {});

export function postJson(path, body = {}) {
  return sendRequest(
    path,
    { method: "POST", body: JSON.stringify(body) },
    { "Content-Type": "application/json" },
  );
}

async function sendRequest(path, options, headers = {}) {
  const key = sessionStorage.getItem("key");
  if (key !== null) headers[JWT_PATTERN.test(key) ? "X-JWT-Token" : "X-API-Key"] = key;
  const controller = new AbortController();
  const timer = setTimeout(() => controller.abort(), 1000 * TIMEOUT_SECONDS);
  let response, text;
  try {
    // The URL is relative, so that the page also works under a proxy's prefix.
    response = await fetch(`api/v1/admin/analytics${path}`, {
      ...options,
      headers,
      signal: controller.signal,
    });
    text = await response.text();
  } catch {
    throw new RequestError(
      controller.signal.aborted
        ? `The service did not answer within ${TIMEOUT_SECONDS} seconds.`
        : "The service does not answer.",
    );
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) {
    removeKey();
    keyEvents.dispatchEvent(new Event("rejected"));
  }
  const body = tryParseJson(text); // A proxy may answer in HTML.
  if (response.ok && body) return body;
  throw new RequestError(
    body?.error ?? `The service answered with status ${response.status}.`,
    response.status,
  );
}

function tryParseJson(text) {
  try {
    return parseJson(text);
  } catch {
    return null;
  }
}
