// Searches a report's entities and topics by the words of their names, in any order.

const BASE_LETTERS = {
  ø: "o",
  ł: "l",
  đ: "d",
  ð: "d",
  ħ: "h",
  ı: "i",
  æ: "ae",
  œ: "oe",
  ß: "ss",
  ς: "σ",
  ё: "е",
};

// Returns `text` in lower case, without Latin and Greek accents, and with spaces for punctuation.
function normalizeText(text) {
  return text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/(?<=[a-z\u00df-\u03ff])[\u0300-\u036f]+/g, "")
    .normalize("NFC")
    .replace(/[^ -~]/g, (letter) => BASE_LETTERS[letter] ?? letter)
    .replace(/[\s\p{P}]+/gu, " ")
    .trim();
}

// Returns the normalized `names` of one entity or topic, delimited by newlines.
export const buildSearchText = (names) => `\n${names.map(normalizeText).join("\n")}\n`;

// Returns the indexes of the `texts` that contain every word of `query`: exact matches first, then
// prefix matches, then the rest, each by descending `weights`.
export function findMatchingRows(texts, query, weights) {
  const normalizedQuery = normalizeText(query);
  const words = normalizedQuery.split(" ");
  const patterns = [`\n${normalizedQuery}\n`, `\n${normalizedQuery}`, ` ${normalizedQuery}`, ""];
  const getMatchRank = (row) => patterns.findIndex((pattern) => texts[row].includes(pattern));
  const matches = [...texts.keys()].filter(
    (row) => normalizedQuery && words.every((word) => texts[row].includes(word)),
  );
  return matches
    .map((row) => [getMatchRank(row), row])
    .sort(([rankA, rowA], [rankB, rowB]) => rankA - rankB || weights[rowB] - weights[rowA])
    .map(([, row]) => row);
}
