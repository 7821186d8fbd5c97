"""Text folding: a normalization under which the spelling variants of one word are equal.

It removes only differences that do not change the word: case, Unicode normal form, Latin and Greek
accents, Cyrillic stress marks, and the optional vowels of Hebrew and Arabic. Marks that distinguish
words are kept, such as Japanese voicing marks, Thai tone marks and Indic vowel signs.
"""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import TEXT

_ACCENTS = re.compile(r"(?<=[a-z\u00df-\u02af\u0370-\u03ff])[\u0300-\u036f]+")
_IGNORABLE_MARKS = re.compile(
    r"(?<=[\u0400-\u04ff])[\u0300\u0301]"  # Cyrillic stress
    r"|[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7]"  # Hebrew points
    r"|[\u0640\u064b-\u0652\u0670]"  # Arabic short vowels, and the tatweel
    r"|[\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufe00-\ufe0f\ufeff]"  # Invisible characters
)
# Letters that are commonly written without their stroke, dots or hamza, or as two letters.
_REPLACEMENTS = dict(zip("øłđðħıёѐѝأإآ’\n", "olddhiееиااا' ", strict=True))  # noqa: RUF001
_REPLACEMENTS |= {"æ": "ae", "œ": "oe"}
_REPLACEABLE_CHARACTERS = re.compile(f"[{''.join(_REPLACEMENTS)}]")


def fold_text(text: str) -> str:
    """Return the folded form of `text`, with each newline replaced by a space."""
    decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    # Recomposition makes each remaining mark one character with its base letter.
    composed = unicodedata.normalize("NFC", _ACCENTS.sub("", decomposed))
    unmarked = _IGNORABLE_MARKS.sub("", composed)
    return _REPLACEABLE_CHARACTERS.sub(lambda match: _REPLACEMENTS[match[0]], unmarked)


def fold_strings(strings: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `fold_text` of each of `strings`, preserving nulls."""
    strings = strings.cast(TEXT)
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.combine_chunks()
    # Printable ASCII only needs lowercasing, which Arrow does without calling Python.
    needs_full_folding = pc.invert(pc.ascii_is_printable(strings)).fill_null(False)
    lowercase = pc.ascii_lower(strings)
    if not needs_full_folding.true_count:
        return lowercase
    folded = pa.array(map(fold_text, strings.filter(needs_full_folding).to_pylist()), TEXT)
    return pc.replace_with_mask(lowercase, needs_full_folding, folded)
