"""An inverted index from terms to the entities and the edges that contain them.

A table is indexed in segments of consecutive rows, which bounds the memory for building the index.
A segment maps the hash of each term to its posting list: the sorted rows that contain the term.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from athena_analytics.queries.arrays import (
    IndexArray,
    concatenate_indices,
    select_top_indices,
    sort_unique,
)
from athena_analytics.queries.indexes.tokenizer import extract_terms
from athena_analytics.snapshot.schema import TEXT
from athena_analytics.snapshot.snapshot import Snapshot

_MAX_SEGMENT_ROWS = 1 << 18
_MAX_SEGMENT_BYTES = 8 << 20
_MAX_VOCABULARY_SIZE = 30_000
_MIN_VOCABULARY_CHARACTERS = 3
_ROW_BITS = 32  # A posting is packed into an int64 as `term_index << _ROW_BITS | row`.

# Returns the text to index for each row of a table.
type _TextReader = Callable[[pa.Table], pa.ChunkedArray]


def get_entity_names(entities: pa.Table, positions: IndexArray | None = None) -> pa.ChunkedArray:
    """Return the name, or else the id, of `entities` at `positions`, or by default of all."""
    table = entities.select(["name", "_id"])
    if positions is not None:
        table = table.take(positions)
    return pc.coalesce(*table.columns)


class Postings(NamedTuple):
    """The entities whose names contain a term, and the edges whose texts do, in chunks."""

    positions: list[IndexArray]
    edge_rows: list[IndexArray]

    def count_rows(self) -> int:
        """Return the number of entities and edges."""
        return sum(map(len, self.positions)) + sum(map(len, self.edge_rows))


class WordIndex:
    """The inverted index of the entity names and the edge texts of `snapshot`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._segments: dict[str, list[pa.RecordBatch]] = {}

    def find_postings(self, keys: IndexArray) -> list[Postings]:
        """Return the postings of each of `keys`, which come from `hash_terms`."""
        return list(
            map(Postings, self.find_entities(keys), self._read_postings("edges", keys), strict=True)
        )

    def find_entities(self, keys: IndexArray) -> list[list[IndexArray]]:
        """Return the `Postings.positions` of each of `keys`."""
        return self._read_postings("entities", keys)

    def count_name_words(self) -> IndexArray:
        """Return the number of words in each entity's name, without stop words and repeats."""

        def build_counts() -> IndexArray:
            entities = self._snapshot.entities
            rows = [
                segment["rows"].values.to_numpy() for segment in self._list_segments("entities")
            ]
            term_counts = np.bincount(concatenate_indices(rows), minlength=len(entities))
            # A word in camel case has several terms.
            word_counts = pc.count_substring_regex(get_entity_names(entities), "[^ _/]+")
            counts: IndexArray = np.minimum(term_counts, word_counts)
            return counts

        return self._snapshot.get_derived_array("name-sizes", build_counts)

    def get_vocabulary(self) -> pa.Table:
        """Return the `key` and a `word` of the most frequent terms that consist of letters."""
        return self._snapshot.get_derived_table("vocabulary", self._build_vocabulary)

    def _build_vocabulary(self) -> pa.Table:
        segments = [*self._list_segments("entities"), *self._list_segments("edges")]
        words = pa.chunked_array([segment["word"] for segment in segments], TEXT)
        keys = concatenate_indices([segment["key"].to_numpy() for segment in segments])
        counts = concatenate_indices([np.diff(segment["rows"].offsets) for segment in segments])
        is_long = pc.greater_equal(pc.utf8_length(words), _MIN_VOCABULARY_CHARACTERS)
        terms = pa.table({"key": keys, "word": words, "count": counts})
        terms = terms.filter(pc.and_(pc.utf8_is_alpha(words), is_long))
        terms = terms.sort_by([("key", "ascending"), ("word", "ascending")])
        _, first_rows = np.unique(terms["key"].to_numpy(), return_index=True)
        totals = np.add.reduceat(terms["count"].to_numpy(), first_rows)
        selected_rows = first_rows[select_top_indices(totals, _MAX_VOCABULARY_SIZE)]
        return terms.select(["key", "word"]).take(selected_rows)

    def _read_postings(self, table_name: str, keys: IndexArray) -> list[list[IndexArray]]:
        """Return the posting list of each of `keys`, as one chunk for each segment that has it."""
        key_ranges = keys[:, None] + np.array([0, 1])
        postings: list[list[IndexArray]] = [[] for _ in keys]
        for segment in self._list_segments(table_name):
            rows = segment["rows"].values.to_numpy()
            offsets = segment["rows"].offsets.to_numpy()
            row_ranges = offsets[segment["key"].to_numpy().searchsorted(key_ranges)]
            for chunks, (start, stop) in zip(postings, row_ranges.tolist(), strict=True):
                if start < stop:
                    chunks.append(rows[start:stop])
        return postings

    def _list_segments(self, table_name: str) -> list[pa.RecordBatch]:
        """Return the segments of `table_name`, as `_build_segment` describes them."""
        if table_name in self._segments:
            return self._segments[table_name]
        table = self._snapshot.get_table(table_name)
        read_texts = _get_edge_texts if table_name == "edges" else get_entity_names
        text_bytes = table["context" if table_name == "edges" else "name"].nbytes
        rows_within_byte_limit = len(table) * _MAX_SEGMENT_BYTES // max(text_bytes, 1)
        segment_rows = max(1, min(_MAX_SEGMENT_ROWS, rows_within_byte_limit))
        segments = self._segments[table_name] = []
        for start in range(0, len(table), segment_rows):
            build = partial(_build_segment, read_texts, table, start, segment_rows)
            name = f"terms-{table_name}-{start}"
            segments += self._snapshot.get_derived_table(name, build).to_batches()
        return segments


def _get_edge_texts(edges: pa.Table) -> pa.ChunkedArray:
    columns = (edges[name].cast(TEXT).fill_null("") for name in ("relation", "context"))
    return pc.binary_join_element_wise(*columns, pa.scalar(" ", TEXT))


def _build_segment(
    read_texts: _TextReader, table: pa.Table, start: int, row_count: int
) -> pa.Table:
    """Index `row_count` rows of `table` from `start`.

    Returns:
        Each sorted `key`, with its `rows` and the alphabetically first `word` that has it.
    """
    texts = read_texts(table.slice(start, row_count))
    tokens_by_row = pc.utf8_split_whitespace(texts.combine_chunks())
    # Only distinct tokens are processed in Python.
    tokens = tokens_by_row.flatten().dictionary_encode()
    terms_by_token = list(map(extract_terms, tokens.dictionary.to_pylist()))
    words = pa.array((word for terms in terms_by_token for word in terms.values()), TEXT)
    term_hashes = hash_terms(term for terms in terms_by_token for term in terms)
    keys, term_indices = np.unique(term_hashes, return_inverse=True)
    token_offsets = np.cumsum([0, *map(len, terms_by_token)], dtype=np.int32)
    term_lists = pa.ListArray.from_arrays(token_offsets, term_indices).take(tokens.indices)
    rows = tokens_by_row.value_parent_indices().take(term_lists.value_parent_indices())
    postings = sort_unique(term_lists.flatten().to_numpy() << _ROW_BITS | (rows.to_numpy() + start))
    offsets = postings.searchsorted(np.arange(len(keys) + 1) << _ROW_BITS).astype(np.int32)
    posting_lists = pa.ListArray.from_arrays(offsets, postings.astype(np.int32))
    word_order = pc.sort_indices(words).to_numpy()
    _, first_ranks = np.unique(term_indices[word_order], return_index=True)
    return pa.table(
        {"key": keys, "rows": posting_lists, "word": words.take(word_order[first_ranks])}
    )


def hash_terms(terms: Iterable[str]) -> IndexArray:
    """Return a 62-bit hash of each of `terms`, so that a hash plus 1 fits an int64."""
    hashes = (xxhash.xxh3_64_intdigest(term.encode()) >> 2 for term in terms)
    return np.fromiter(hashes, np.int64)
