"""Look-up of entities by name, in an index of all normalised names and ids."""

import re
import unicodedata
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.queries.arrays import IndexArray
from athena_analytics.queries.indexes.tokenizer import normalize_column, normalize_text
from athena_analytics.queries.indexes.words import get_entity_names
from athena_analytics.snapshot.schema import TEXT
from athena_analytics.snapshot.snapshot import Snapshot

# A scan matches this many rows as one string, since a regex call costs more than its search.
_BLOCK_ROWS = 64
_BATCH_ROWS = 1 << 15  # Matching stops after the first batch that completes the page.
_PREFILTER_PATTERN_COUNT = 2
# A shorter word is within one edit of too many other words.
_FUZZY_WORD_LENGTHS = range(4, 41)


def find_by_name(snapshot: Snapshot, name: str) -> IndexArray:
    """Return the positions of the entities whose whole name is `name`, heaviest first.

    Exact matches take precedence over case-insensitive ones, and those over names that are equal
    after `normalize_text`.
    """
    index = _get_index(snapshot)
    normalized_name = normalize_text(name)
    is_candidate = pc.equal(index["name"], normalized_name.replace(" ", ""))
    candidates = index["position"].filter(is_candidate).to_numpy()
    name_column = get_entity_names(snapshot.entities, candidates)
    candidate_names = name_column.to_pylist()
    for transform in (str, _fold_case):
        is_match = [transform(candidate) == transform(name) for candidate in candidate_names]
        if any(is_match):
            return np.asarray(candidates[is_match])
    # Accents may be omitted, but different accents make a different word, as in Vietnamese.
    accents = _extract_accents(name)
    has_compatible_accents = [
        candidate_accents <= accents or accents <= candidate_accents
        for candidate_accents in map(_extract_accents, candidate_names)
    ]
    has_same_words = [
        bool(normalized_name) and candidate == normalized_name
        for candidate in normalize_column(name_column).to_pylist()
    ]
    return np.asarray(candidates[np.logical_and(has_compatible_accents, has_same_words)])


def search_names(snapshot: Snapshot, text: str, limit: int) -> IndexArray:
    """Return the positions of up to `limit` entities whose name or id has the words of `text`.

    The best match comes first. Typos are tolerated only if nothing matches without them.
    """
    index = _get_index(snapshot)
    words = normalize_text(text).split()
    positions = index["position"].to_numpy()
    matches = dict.fromkeys(find_by_name(snapshot, text).tolist())  # An ordered set.
    matchers = (_iterate_literal_matches, _iterate_fuzzy_matches) if words else ()
    for iterate_matches in matchers:
        for rows in iterate_matches(index, words):
            matches |= dict.fromkeys(positions[rows][:limit])
            if len(matches) >= limit:
                break
        if matches:
            break
    return np.array(list(matches)[:limit], np.int64)


def _iterate_literal_matches(index: pa.Table, words: list[str]) -> Iterator[IndexArray]:
    """Yield batches of the rows of `index` that match `words`, best match first.

    The order is: equal to the text, starting with it, word prefixes, and substrings.
    """
    compact_text = "".join(words)
    for compare in (pc.equal, pc.starts_with):
        name_matches = compare(index["name"], compact_text)
        id_matches = compare(index["id"], compact_text)
        yield np.flatnonzero(pc.or_(name_matches, id_matches))
    substring_patterns = [re.escape(word) for word in words]
    prefix_patterns = [" " + " ?".join(map(re.escape, word)) for word in words]
    candidates = _prefilter_rows(index["compact"], substring_patterns)
    prefix_candidates = candidates
    if len(candidates) > _BATCH_ROWS:
        prefix_candidates = _prefilter_rows(index["words"], prefix_patterns)
    yield from _filter_rows(index, prefix_candidates, prefix_patterns)
    yield from _filter_rows(index, candidates, substring_patterns)


def _iterate_fuzzy_matches(index: pa.Table, words: list[str]) -> Iterator[IndexArray]:
    """Yield batches of the rows of `index` that have each of `words` within one edit."""
    patterns = [
        make_one_edit_pattern(word)
        if len(word) in _FUZZY_WORD_LENGTHS and not word.isdigit()
        else re.escape(word)
        for word in words
    ]
    candidates = _prefilter_rows(index["compact"], patterns)
    return _filter_rows(index, candidates, [f" {pattern} " for pattern in patterns])


def make_one_edit_pattern(word: str) -> str:
    """Return a regex for `word` with one substitution, deletion, insertion or transposition."""
    letters = list(map(re.escape, word))
    variants = []
    for i in range(len(word) + 1):
        prefix = letters[:i]
        suffix = letters[i:]
        variants.append([*prefix, ".?", *suffix[1:]])
        variants.append([*prefix, ".", *suffix])
        variants.append([*prefix, *suffix[1:2], *suffix[:1], *suffix[2:]])
    return f"(?:{'|'.join(map(''.join, variants))})"


def _prefilter_rows(column: pa.ChunkedArray, patterns: list[str]) -> IndexArray:
    """Return every row of each block of `column` that matches the longest of `patterns`."""
    [strings] = column.chunks
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(strings) + 1)
    block_offsets = np.append(offsets[:-1:_BLOCK_ROWS], offsets[-1])
    blocks = pa.LargeStringArray.from_buffers(
        len(block_offsets) - 1, pa.py_buffer(block_offsets), data_buffer
    )
    is_candidate = np.ones(len(blocks), np.bool_)
    for pattern in sorted(patterns, key=len)[-_PREFILTER_PATTERN_COUNT:]:
        if is_candidate.any():
            is_candidate &= np.asarray(pc.match_substring_regex(blocks, pattern))
    return np.flatnonzero(is_candidate.repeat(_BLOCK_ROWS)[: len(strings)])


def _filter_rows(index: pa.Table, rows: IndexArray, patterns: list[str]) -> Iterator[IndexArray]:
    """Yield, batch by batch, those of `rows` whose `words` column matches all `patterns`."""
    for start in range(0, len(rows), _BATCH_ROWS):
        batch = rows[start : start + _BATCH_ROWS]
        for pattern in dict.fromkeys(patterns):
            if len(batch):
                is_match = pc.match_substring_regex(index["words"].take(batch), pattern)
                batch = batch[np.asarray(is_match)]
        yield batch


def _get_index(snapshot: Snapshot) -> pa.Table:
    return snapshot.get_derived_table("names", partial(_build_index, snapshot.entities))


def _build_index(entities: pa.Table) -> pa.Table:
    """Return a row for each of `entities`, by descending weight.

    `name` and `id` are normalised and have no spaces, and `compact` is their concatenation. `words`
    has the words of both, with a space before and after each.
    """
    order = np.argsort(-entities["weight"].fill_null(0).to_numpy(), kind="stable")
    name_words = normalize_column(get_entity_names(entities, order))
    id_words = normalize_column(entities["_id"].take(order))
    names = pc.replace_substring(name_words, " ", "")
    ids = pc.replace_substring(id_words, " ", "")
    empty = pa.scalar("", TEXT)
    space = pa.scalar(" ", TEXT)
    words = pc.binary_join_element_wise(empty, name_words, id_words, empty, space)
    compact = pc.binary_join_element_wise(names, ids, empty)
    return pa.table(
        {"position": order, "name": names, "id": ids, "compact": compact, "words": words}
    )


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _extract_accents(text: str) -> set[str]:
    return set(filter(unicodedata.combining, unicodedata.normalize("NFD", text)))
