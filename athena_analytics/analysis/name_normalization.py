"""Normalization of entity names into keys that are equal for variants of one name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.text_normalization import fold_strings
from athena_analytics.graph.statements import parse_statements

# Symbols such as + and # are not listed, because they distinguish C from C++ and C#.
_PUNCTUATION = b"\t\r!\"'(),-./:;?[]_`"
_PUNCTUATION_TO_SPACE = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_UNICODE_DASHES_AND_QUOTES = "[\u2010-\u201f]"
# A sign or a leading dot is part of a name, as in -18, A- and .NET. It becomes a symbol that stays.
_SIGNIFICANT_PUNCTUATION = {
    r"(^|[ (])[-\x{2013}\x{2212}](\.?\d)": r"\1~\2",
    r"\b([a-z]{1,2})[-\x{2013}\x{2212}]($|[ )])": r"\1~\2",
    r"(^|[ (~])\.(\w)": r"\1^\2",
}
# These nouns end in s, and the word without it means something else.
_NON_PLURALS = (
    "arms|customs|ethics|glasses|goods|graphics|logistics|manners|means|news|odds|physics|politics|"
    "premises|savings|statistics|teams|windows"
)
_MAX_EMBEDDED_CHARACTERS = 1000
_COLLECTION_PREFIX = "^[A-Z][a-z]+s/"


def compute_name_keys(entities: pa.Table) -> pa.Array:
    """Return a key for each of `entities` that is equal for equal names within a scope.

    `entities` has the columns `name` and `scope`, and `_id` if any name is null.
    """
    keys = to_name_keys(normalize_words(get_display_names(entities)))
    return append_scopes(keys, entities["scope"])


def get_display_names(entities: pa.Table) -> pa.Array:
    """Return the name of each of `entities`, or its id without the collection if that is null."""
    names = entities["name"].combine_chunks()
    if not names.null_count:
        return names
    document_keys = replace_pattern(entities["_id"].combine_chunks(), _COLLECTION_PREFIX, "")
    return pc.coalesce(names, document_keys)


def take_display_names(entities: pa.Table, positions: np.ndarray) -> pa.Array:
    """Return `get_display_names` of the rows of `entities` at `positions`."""
    return get_display_names(entities.select(["_id", "name"]).take(positions))


def take_embedded_texts(entities: pa.Table, positions: np.ndarray) -> pa.Array:
    """Return the display name and then the statements of each of `entities` at `positions`."""
    names = take_display_names(entities, positions)
    statements = entities["statements"].take(positions)
    if statements.null_count == len(statements):
        return names
    texts = (
        " ".join([name, *(statement.text for statement in parse_statements(json_text))])
        for name, json_text in zip(names.to_pylist(), statements.to_pylist(), strict=True)
    )
    return pa.array((text[:_MAX_EMBEDDED_CHARACTERS] for text in texts), names.type)


def normalize_words(names: pa.Array) -> pa.Array:
    """Return `names` folded, with their insignificant punctuation replaced by spaces."""
    folded = fold_strings(names)
    for pattern, replacement in _SIGNIFICANT_PUNCTUATION.items():
        folded = replace_pattern(folded, pattern, replacement)
    folded = replace_pattern(folded, _UNICODE_DASHES_AND_QUOTES, " ")
    # Translating the bytes of the data buffer is faster than a regular expression.
    *other_buffers, data = folded.buffers()
    translated = pa.py_buffer(data.to_pybytes().translate(_PUNCTUATION_TO_SPACE))
    buffers = [*other_buffers, translated]
    return pa.Array.from_buffers(folded.type, len(folded), buffers, offset=folded.offset)


def to_name_keys(words: pa.Array) -> pa.Array:
    """Return the output of `normalize_words` without spaces and English plural suffixes.

    Adjacent numbers stay separated. The key of a name without a letter is null.
    """
    keys = replace_pattern(words, r"(\d) +(\d)", r"\1.\2")
    keys = replace_pattern(keys, rf"\b({_NON_PLURALS})$", r"\1$")
    keys = pc.replace_substring(keys, " ", "")
    keys = replace_pattern(keys, "([a-z]{2})ies?$", r"\1y")
    keys = replace_pattern(keys, "(ch|sh|ss|x)es?$|([a-z][a-rt-z])s$", r"\1\2")
    return keep_matches(keys, r"[a-z[:^ascii:]]")


def append_scopes(keys: pa.Array, scopes: pa.ChunkedArray) -> pa.Array:
    """Return `keys` suffixed with their `scopes`, so that keys of different scopes differ."""
    if scopes.null_count == len(scopes):
        return keys
    separator = pa.scalar("\n", keys.type)
    return pc.binary_join_element_wise(keys, scopes.combine_chunks().fill_null(""), separator)


def keep_matches(strings: pa.Array, pattern: str) -> pa.Array:
    """Return `strings` with null in place of each one that does not contain `pattern`."""
    return pc.if_else(pc.match_substring_regex(strings, pattern), strings, None)


def replace_pattern(strings: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """Return `strings` with every match of `pattern` replaced by `replacement`."""
    # Few strings match, and filtering them first is several times faster than replacing in all.
    has_match = pc.match_substring_regex(strings, pattern).fill_null(False)
    if not has_match.true_count:
        return strings
    replaced = pc.replace_substring_regex(strings.filter(has_match), pattern, replacement)
    return pc.replace_with_mask(strings, has_match, replaced)
