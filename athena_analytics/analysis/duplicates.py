"""Detection of likely duplicates: entities that are one thing under two ids.

Each rule maps a name to a variant, usually shorter, which is looked up among the other names. Names
are never compared pairwise, so the cost is linear in their number. No rule drops a significant
last word, since React Native is not React.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.name_normalization import (
    append_scopes,
    compute_name_keys,
    get_display_names,
    keep_matches,
    normalize_words,
    replace_pattern,
    to_name_keys,
)
from athena_analytics.analysis.speakers import PERSON_ID_PREFIX, Speakers
from athena_analytics.graph.types import Counts, Mask

# The columns of the entity table that `find_duplicates` reads.
INPUT_COLUMNS = [
    "_id",
    "name",
    "scope",
    "weight",
    "community_id",
    "subtopics",
    "next_id",
    "alias_of",
]
# In a scope with more entities than this, a run counts only the pairs with equal names.
MAX_FULL_SEARCH_VERTICES = 20_000

# In the order of the list of pairs. A pair's stored `reason` is an index into this tuple.
REASONS = (
    "the same name, or its plural",
    "two spellings of one name",
    "one adds a maker, a kind or a small word",
    "one abbreviates the other",
    "one is the other's initials",
    "one is the start of the other",
    "one adds a model number or a qualifier",
    "two names of the speaker",
)
_SAME_NAME, _SPELLING, _EXTRA_WORD, _ABBREVIATION, _INITIALS, _PREFIX, _QUALIFIER, _SPEAKER = range(
    len(REASONS)
)

# The proximity that a rule requires of a pair.
_ANYWHERE = 0
_LINKED = 1  # In one community, or one entity is a bridge to the community of the other.
_SAME_TOPIC = 2  # In one finest topic.

# Names this short abbreviate too many others, so as abbreviations they require `_SAME_TOPIC`.
_MAX_AMBIGUOUS_CHARACTERS = 2
_PREFIX_LENGTHS = range(4, 9)
_MIN_SUFFIX_CHARACTERS = 2

_VENDORS = "adobe|amazon|apple|atlassian|aws|azure|google|hashicorp|ibm|microsoft|ms|openai"
_CATEGORIES = (
    "api|app|corp|corporation|database|framework|inc|(programming )?language|library|llc|ltd"
)
_STOP_WORDS = "( (a|an|and|as|for|in|of|on|the|to|&))+ "
# These suffixes make a different word of a prefix, as in marketing and JavaScript.
_DERIVATIONAL_SUFFIXES = "(al|an|er|ics?|ing|ise|ist|ity|ive|ize|ment|or|script|ship)s?$"
_PARENTHESIZED_ACRONYM = r" \([A-Z]+s?\)$"
_MODEL_SUFFIX = r"([a-z]) (\d{1,3}|[A-Z]{2})$"  # As in Raspberry Pi 4 and Proxmox VE.
# One user has few tools and projects of a kind. A concept with a qualifier is another concept.
_NAMED_THING_ID = "^(Tools|Projects)/"
_ACRONYM_ENDING_IN_S = r"^\w?[A-Z]{1,4}S$"


def find_duplicates(
    entities: pa.Table, speakers: Speakers | None = None, *, same_names_only: bool = False
) -> pa.Table:
    """Return the likely duplicate pairs among `entities`, except those that are aliases.

    Args:
        entities: A table with the `INPUT_COLUMNS`.
        speakers: The speakers among `entities`, if there can be any.
        same_names_only: Whether to apply only the first of `REASONS`.

    Returns:
        The row indexes `first` and `second` of each pair, and its `reason` as an index into
        `REASONS`, sorted by `reason` and then by descending weight. `first` has the higher weight.
        Each of several entities with one name is paired with the one of highest weight.
    """
    weights = np.asarray(entities["weight"].fill_null(0))
    weight_order = np.argsort(-weights, kind="stable")
    entities = entities.select(INPUT_COLUMNS).take(weight_order)
    matches = [(_SAME_NAME, _find_same_name_pairs(entities))]
    if not same_names_only:
        matches.extend(_find_similar_name_pairs(entities))
    if speakers:
        matches.append((_SPEAKER, np.argsort(weight_order)[speakers.name_pairs]))

    reasons = np.concatenate([np.full(len(pairs), reason, np.int8) for reason, pairs in matches])
    pairs = np.sort(np.concatenate([pairs for _, pairs in matches]), axis=1)
    # The first occurrence of a pair has its most confident reason.
    pairs, first_occurrences = np.unique(pairs, axis=0, return_index=True)
    reasons = reasons[first_occurrences]
    first, second = weight_order[pairs.T]
    duplicates = pa.table({"first": first, "second": second, "reason": reasons})
    order = np.lexsort((-weights[first] - weights[second], reasons))
    are_aliases = _compare_columns(entities, "alias_of", "alias_of", pairs[order])
    return duplicates.take(order[~are_aliases])


def _find_same_name_pairs(entities: pa.Table) -> Counts:
    """Return the (n, 2) pairs of each row of `entities` and the first row with its name key."""
    keys = compute_name_keys(entities)
    names = get_display_names(entities)
    rows = np.arange(len(keys))
    first_rows = _find_first_rows(keys, keys)
    pairs = np.stack([rows, first_rows], axis=1)[(first_rows >= 0) & (first_rows != rows)]
    # A capital S after other capitals is not a plural suffix: HTTPS is not the plural of HTTP.
    pair_names = [names.take(pair_rows) for pair_rows in pairs.T]
    has_acronym = pc.or_(
        *(pc.match_substring_regex(side, _ACRONYM_ENDING_IN_S) for side in pair_names)
    )
    has_one_plural = pc.xor(*(pc.ends_with(side, "s", ignore_case=True) for side in pair_names))
    same_name_pairs: Counts = pairs[~np.array(pc.and_(has_acronym, has_one_plural), np.bool_)]
    return same_name_pairs


def _find_similar_name_pairs(entities: pa.Table) -> Iterator[tuple[int, Counts]]:
    """Yield the reason of each rule, and the (n, 2) pairs of rows of `entities` that it matches."""
    names = get_display_names(entities)
    words = pc.ascii_trim_whitespace(replace_pattern(normalize_words(names), "  +", " "))
    rules = []
    variant_keys = []
    for reason, proximity, variants in _generate_name_variants(names, words):
        rows = np.flatnonzero(variants.is_valid())
        variants = variants.drop_null()
        rules.append((reason, proximity, rows, np.array(pc.utf8_length(variants))))
        variant_keys.append(append_scopes(to_name_keys(variants), entities["scope"].take(rows)))
    # One look-up for all rules builds the hash table of the names only once.
    all_matches = _find_first_rows(pa.chunked_array(variant_keys), compute_name_keys(entities))
    matches_by_rule = np.split(all_matches, np.cumsum([len(keys) for keys in variant_keys[:-1]]))

    paths = pc.binary_join(entities["subtopics"].cast(pa.list_(pa.string())), " ")
    entities = entities.append_column("path", paths.fill_null(""))
    is_person = np.array(pc.starts_with(entities["_id"], PERSON_ID_PREFIX), np.bool_)
    is_named_thing = np.array(pc.match_substring_regex(entities["_id"], _NAMED_THING_ID), np.bool_)
    for rule, matched_rows in zip(rules, matches_by_rule, strict=True):
        reason, proximity, rows, variant_lengths = rule
        has_match = (matched_rows >= 0) & (matched_rows != rows)
        if reason == _EXTRA_WORD:  # The company DHL is not the tool DHL API.
            has_match &= is_person[rows] == is_person[matched_rows]
        if reason == _QUALIFIER:  # With Windows 10 and Windows 11, neither is Windows.
            has_match &= np.bincount(matched_rows + 1)[matched_rows + 1] == 1
            has_match &= is_named_thing[rows] & is_named_thing[matched_rows]
        pairs = np.stack([rows, matched_rows], axis=1)[has_match]
        is_same_community = _compare_columns(entities, "community_id", "community_id", pairs)
        is_linked = is_same_community | _compare_columns(entities, "community_id", "next_id", pairs)
        is_linked |= _compare_columns(entities, "next_id", "community_id", pairs)
        is_same_topic = is_same_community & _compare_columns(entities, "path", "path", pairs)
        matched_lengths = pc.utf8_length(words.take(pairs[:, 1]))
        min_lengths = np.minimum(variant_lengths[has_match], matched_lengths)
        is_ambiguous = (min_lengths <= _MAX_AMBIGUOUS_CHARACTERS) & (reason != _EXTRA_WORD)
        has_proximity = is_linked >= proximity  # As an integer, True equals `_LINKED`.
        yield reason, pairs[is_same_topic | (has_proximity & ~is_ambiguous)]


def _generate_name_variants(
    names: pa.Array, words: pa.Array
) -> Iterator[tuple[int, int, pa.Array]]:
    """Yield each rule's reason, its required proximity, and its variant of each name or null.

    `words` is the normalized form of `names`.
    """

    def make_variants(pattern: str, replacement: str) -> pa.Array:
        return pc.replace_substring_regex(keep_matches(words, pattern), pattern, replacement)

    yield _SPELLING, _ANYWHERE, make_variants(r"([a-z]{3}[iy])s([aei])", r"\1z\2")
    yield _SPELLING, _ANYWHERE, make_variants(r"([a-z]{3})our", r"\1or")
    yield _SPELLING, _ANYWHERE, make_variants(" and ", " & ")

    yield _EXTRA_WORD, _ANYWHERE, make_variants("^(the|dr|apache) ", "")
    yield _EXTRA_WORD, _ANYWHERE, make_variants(r"^([a-z]+) [a-z] ([a-z]+)$", r"\1 \2")
    yield _EXTRA_WORD, _ANYWHERE, make_variants(r"^(go) ?lang$|^(\w{4,}) ?lang$", r"\1\2")
    yield _EXTRA_WORD, _ANYWHERE, make_variants(r" micro ?(services?)$", r" \1")
    yield _EXTRA_WORD, _LINKED, make_variants(f"^({_VENDORS}) ", "")
    category_suffix = rf" ({_CATEGORIES})$| ?(css|db|js)$|([a-z]{{6}})ql$"
    yield _EXTRA_WORD, _LINKED, make_variants(category_suffix, r"\4")
    yield _EXTRA_WORD, _LINKED, make_variants(_STOP_WORDS, " ")
    with_acronym = keep_matches(names, _PARENTHESIZED_ACRONYM)
    without_acronym = pc.replace_substring_regex(with_acronym, _PARENTHESIZED_ACRONYM, "")
    yield _EXTRA_WORD, _LINKED, normalize_words(without_acronym)

    single_words = keep_matches(words, r"^[a-z]{4,}$")
    yield _ABBREVIATION, _ANYWHERE, _to_numeronyms(single_words)
    # For example, VS Code.
    yield _ABBREVIATION, _LINKED, make_variants(r"^(\D)\S+ (\D)\S+ (\S+)$", r"\1\2 \3")

    camel_case_words = normalize_words(replace_pattern(names, "([a-z])([A-Z])", r"\1 \2"))
    for phrases in (words, make_variants(_STOP_WORDS, " "), camel_case_words):
        phrases = keep_matches(phrases, r"^[a-z]+( [a-z]+)+$")
        yield _INITIALS, _LINKED, pc.replace_substring_regex(phrases, r"(\S)\S* ?", r"\1")

    with_model = keep_matches(names, _MODEL_SUFFIX)
    without_model = pc.replace_substring_regex(with_model, _MODEL_SUFFIX, r"\1")
    yield _QUALIFIER, _LINKED, normalize_words(without_model)
    yield _QUALIFIER, _SAME_TOPIC, make_variants(r"^[a-z]+ ([a-z]+ [a-z ]+)$", r"\1")

    # A capital inside a name starts another word, as in GitHub.
    is_root_word = pc.and_not(
        pc.match_substring_regex(names, "^.[a-z]+$"),
        pc.match_substring_regex(words, _DERIVATIONAL_SUFFIXES),
    )
    root_words = pc.if_else(is_root_word, single_words, None)
    for prefix_length in _PREFIX_LENGTHS:
        long_words = keep_matches(root_words, rf"^.{{{prefix_length + _MIN_SUFFIX_CHARACTERS}}}")
        yield _PREFIX, _SAME_TOPIC, pc.utf8_slice_codeunits(long_words, 0, prefix_length)


def _to_numeronyms(words: pa.Array) -> pa.Array:
    """Return `words` with their inner letters replaced by their count, as in k8s."""
    first_letters = pc.utf8_slice_codeunits(words, 0, 1)
    last_letters = pc.utf8_slice_codeunits(words, -1)
    inner_lengths = pc.subtract(pc.utf8_length(words), 2).cast(words.type)
    separator = pa.scalar("", words.type)
    return pc.binary_join_element_wise(first_letters, inner_lengths, last_letters, separator)


def _find_first_rows(query_keys: pa.Array | pa.ChunkedArray, keys: pa.Array) -> Counts:
    """Return the first index in `keys` of each of `query_keys`, or -1."""
    return np.array(pc.index_in(query_keys, keys, skip_nulls=True).fill_null(-1), np.int64)


def _compare_columns(
    entities: pa.Table, first_column: str, second_column: str, pairs: Counts
) -> Mask:
    """Return a mask of the `pairs` whose first row's `first_column` equals the second row's
    `second_column`. Null equals nothing.
    """
    first_values = entities[first_column].take(pairs[:, 0])
    second_values = entities[second_column].take(pairs[:, 1])
    return np.array(pc.equal(first_values, second_values).fill_null(False), np.bool_)
