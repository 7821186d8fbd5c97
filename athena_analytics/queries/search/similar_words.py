"""The words of a scope that may stand for a word of a question: its typos and its synonyms."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from athena_analytics.queries.arrays import FloatArray, get_numeric_column, select_top_indices
from athena_analytics.queries.indexes.names import make_one_edit_pattern
from athena_analytics.queries.indexes.words import WordIndex
from athena_analytics.queries.search.model import QueryModel
from athena_analytics.snapshot.snapshot import Snapshot

_TYPO_WORD_LENGTHS = range(5, 41)
_MAX_SYNONYMS = 20
_MIN_COSINE = 0.1  # The nearest of a few unrelated words reaches about this.


def find_typo_matches(word: str, vocabulary: pa.Table) -> dict[int, float]:
    """Return 1 for the key of each word of `vocabulary` that is one edit from `word`."""
    if len(word) not in _TYPO_WORD_LENGTHS or not word.isalpha():
        return {}
    is_match = pc.match_substring_regex(vocabulary["word"], f"^{make_one_edit_pattern(word)}$")
    return dict.fromkeys(vocabulary["key"].filter(is_match).to_pylist(), 1)


def find_synonym_matches(
    words: Sequence[str], snapshot: Snapshot, model: QueryModel
) -> list[dict[int, float]]:
    """Return for each of `words` the keys of the nearest words, with strengths from 0 to 1."""
    keys = get_numeric_column(WordIndex(snapshot).get_vocabulary(), "key")
    matches = []
    for cosines in model.embed_texts(words) @ get_word_vectors(snapshot, model).T:
        strengths: FloatArray = (cosines - _MIN_COSINE) / (1 - _MIN_COSINE)
        nearest = select_top_indices(strengths, _MAX_SYNONYMS)
        nearest = nearest[strengths[nearest] > 0]
        matches.append(dict(zip(keys[nearest].tolist(), strengths[nearest].tolist(), strict=True)))
    return matches


def get_word_vectors(snapshot: Snapshot, model: QueryModel) -> NDArray[np.float32]:
    """Return the embedding of each word in the vocabulary of `snapshot`, as one row each."""

    def build_vectors() -> NDArray[np.float32]:
        words = WordIndex(snapshot).get_vocabulary()["word"].to_pylist()
        return model.embed_texts(words).ravel()

    values = snapshot.get_derived_array(f"vectors-{model.key}", build_vectors)
    return values.reshape(-1, model.static_model.dim)
