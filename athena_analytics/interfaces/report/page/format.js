// Formats numbers, times and users' text.

const MINUTE_MS = 60_000;
export const HOUR_MS = 60 * MINUTE_MS;

export const formatNumber = (value) => value.toLocaleString("en");

export function formatCount(count, singular, plural = `${singular}s`) {
  return `${formatNumber(count)}\u00a0${count === 1 ? singular : plural}`;
}

// Returns an integer in full, and any other `value` to four significant digits.
export function formatAmount(value) {
  const magnitude = Math.abs(value);
  if (magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-4))
    return Number(value.toPrecision(4)).toExponential();
  return value.toLocaleString("en", Number.isInteger(value) ? {} : { maximumSignificantDigits: 4 });
}

export function formatPercent(fraction) {
  if (fraction > 0 && fraction < 0.005) return "under 1%";
  return fraction < 1 && fraction >= 0.995 ? "over 99%" : `${Math.round(100 * fraction)}%`;
}

export function formatDateTime(time) {
  return new Date(time).toLocaleString("en-GB", {
    day: "numeric",
    month: "short",
    year: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    timeZoneName: "short",
  });
}

export const formatDate = (time) =>
  new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short", year: "numeric" });

export function formatDuration(milliseconds) {
  if (milliseconds < MINUTE_MS) return "less than a minute";
  if (milliseconds < HOUR_MS) return formatCount(Math.floor(milliseconds / MINUTE_MS), "minute");
  const hours = Math.floor(milliseconds / HOUR_MS);
  return hours < 72 ? formatCount(hours, "hour") : formatCount(Math.floor(hours / 24), "day");
}

// Returns `text` truncated to `maxLength`, with control and bidirectional characters escaped.
export function formatUserText(text, maxLength) {
  const escaped = text
    .slice(0, 4 * maxLength)
    .replace(
      /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
      (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
    );
  const characters = [...escaped];
  return characters.length > maxLength
    ? `${characters.slice(0, maxLength - 1).join("")}…`
    : escaped;
}

export function formatStageValue(value) {
  if (value === null) return "none";
  if (typeof value === "number") return formatAmount(value);
  return formatUserText(typeof value === "string" ? value : JSON.stringify(value), 120);
}
