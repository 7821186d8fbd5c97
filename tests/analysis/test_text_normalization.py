"""Folding maps spelling variants to one string, and different words to different strings."""

# ruff: noqa: RUF001

import pyarrow as pa
import pytest

from athena_analytics.analysis.text_normalization import fold_strings, fold_text

SPELLING_VARIANTS = [
    ("Zürich", "ZURICH"),
    ("Cafe\u0301", "café"),
    ("Straße", "STRASSE"),
    ("İstanbul", "istanbul"),
    ("Łódź", "lodz"),
    ("Œuvre", "oeuvre"),
    ("Αθήνα", "ΑΘΗΝΑ"),
    ("ёлка", "Елка"),
    ("за\u0301мок", "замок"),
    ("שָׁלוֹם", "שלום"),
    ("أَحْمَد", "احمد"),
    ("ｶﾞｽ", "ガス"),
    ("カ\u3099ス", "ガス"),
    ("ＡＰＩ", "api"),
    ("New\u00a0York", "new\nyork"),
    ("data\u00adbase\u200b", "database"),
]
DIFFERENT_WORDS = [
    ("ガス", "カス"),
    ("パス", "バス"),
    ("ข้าว", "ขาว"),
    ("ป่า", "ป้า"),
    ("कुल", "कल"),
    ("क्रम", "करम"),
    ("பல்", "பல"),
    ("мой", "мои"),
    ("їх", "іх"),
    ("ќе", "ке"),
    ("a≠b", "a=b"),
]


@pytest.mark.parametrize(("first", "second"), SPELLING_VARIANTS)
def test_folding_of_spelling_variants_is_equal(first, second):
    assert fold_text(first) == fold_text(second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT_WORDS)
def test_folding_of_different_words_differs(first, second):
    assert fold_text(first) != fold_text(second)


def test_folding_of_column_equals_folding_of_each_string():
    strings = [string for pair in SPELLING_VARIANTS + DIFFERENT_WORDS for string in pair]
    chunked_strings = pa.chunked_array([strings, [None, ""]])
    assert fold_strings(chunked_strings).to_pylist() == [*map(fold_text, strings), None, ""]
