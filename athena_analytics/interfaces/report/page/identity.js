// Keys, names and colours of topics and entities.

const COLOURS = [
  "#4c78d9",
  "#ee8a2f",
  "#3aa675",
  "#dd5a63",
  "#9a6fd0",
  "#2fa9bd",
  "#d9b126",
  "#df7cb6",
  "#8aab3c",
  "#a5785a",
  "#6b5fd6",
  "#c4683f",
];

// Parses `text` without rounding ids: another job's ids may have 64 bits, which a Number cannot
// hold.
export const parseJson = (text) =>
  JSON.parse(text, (key, value, context) =>
    context && key.endsWith("_id") && Number.isInteger(value) && !Number.isSafeInteger(value)
      ? JSON.rawJSON(context.source)
      : value,
  );

// Returns the id of `topic` as JSON. An id may have any type, and 7 differs from "7".
export const getTopicKey = (topic) => JSON.stringify(topic.community_id);

export const getEntityName = (entity) => entity.name || entity._id;

export const getTopicNames = (topic) =>
  topic.names?.length ? topic.names : [`topic ${getTopicKey(topic)}`];

// Returns a colour that depends only on the id of `topic`, so that it is stable between runs.
export function getTopicColour(topic) {
  const id = topic.community_id;
  const hash = Number.isSafeInteger(id)
    ? Math.abs(id - 1)
    : [...getTopicKey(topic)].reduce(
        (sum, character) => (sum * 31 + character.codePointAt(0)) % 9973,
        0,
      );
  return COLOURS[hash % COLOURS.length];
}
