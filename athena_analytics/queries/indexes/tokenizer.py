"""Normalisation of text, and its conversion to index terms.

A term is a stemmed word that is no stop word. In a script without spaces, it is a character n-gram.
"""

import re
import threading
import unicodedata
from collections.abc import Iterator

import pyarrow as pa
from Stemmer import Stemmer

from athena_analytics.analysis.text_normalization import fold_text
from athena_analytics.snapshot.schema import TEXT

# English stop words, followed by the most frequent ones of some other languages.
_STOP_WORD_TEXT = """
a about after again all also am an and any anything are as at be because been before
being between both but by can could d did didn do does doesn doing don during each for from had has
have he her here him his how i if in into is isn it its just ll m me more most much my myself of
on or other our out over please re relates s same she should so some something such t tell than that
the their them then there these they this those through to too up ve very was we were what whats
when where which while who whom whose why will with would you your das dem den der die ein eine fur
ist mit und von wer wie zu avec dans de des du est et la le les pour que qui un une con del el en es
las los para por una y в и как кто на с что
什么 怎么 哪些 我们 的 了 是 の は が を に で と"""  # noqa: RUF001
_STOP_WORDS = frozenset(_STOP_WORD_TEXT.split())

NEGATION_TERM = "not"
_NEGATIONS = frozenset(["cannot", "neither", "never", "no", "nor", "not", "without"])
_MIN_STEM_CHARACTERS = 3
_PLAIN_TOKEN = re.compile(r"(?![vV]\d)[a-zA-Z][a-z\d]*", re.ASCII)  # It needs no splitting.
_CONTRACTED_NEGATION = re.compile(r"(?:\b(?:ca|wo))?n['\u2019]t\b", re.IGNORECASE)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_ADDRESS = re.compile(r"(?<![\w.+-])(?=[\w+-]*[a-z])[\w+-]+(?:[.@][\w-]+)*[.@][a-z]\w+")
# A number such as -18, 1.10.2 or the 5.2 of 5.2mg, or a grade or blood group such as A-.
_SIGNED_LITERAL = re.compile(
    r"(?:(?<![\w-])-|(?<![a-z\d])|(?<=\bv))\d+(?:[.,:]\d+)*(?![a-z]*\d)|\b[a-z]{1,2}-(?![\w-])"
)

_IDEOGRAPHS = r"\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"  # Including Korean syllables.
_HIRAGANA = r"\u3041-\u309f"
_KATAKANA = r"\u30a0-\u30ff"
_SOUTHEAST_ASIAN = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_UNSPACED_SCRIPTS = (_IDEOGRAPHS, _HIRAGANA, _KATAKANA, _SOUTHEAST_ASIAN)
# A token is a sequence in one unspaced script, which has a capture group, or any other word.
_TOKEN_PATTERN = re.compile(
    "|".join(f"([{script}]+)" for script in _UNSPACED_SCRIPTS)
    + f"|[^ {''.join(_UNSPACED_SCRIPTS)}]+"
)
_IDEOGRAPH_GROUP = 1
_HIRAGANA_GROUP = 2
_IDEOGRAPH_NGRAM_LENGTH = 2
_DEFAULT_NGRAM_LENGTH = 3

_CHUNK_ROWS = 1 << 16  # The number of values that are converted to Python objects at a time.


class _SeparatorTable(dict[int, int | str]):
    """A table for `str.translate` that maps every non-word character to a space."""

    def __missing__(self, code_point: int) -> int | str:
        character = chr(code_point)
        # Words consist of letters, marks, numbers, symbols such as emoji, + and #.
        category = unicodedata.category(character)
        is_word_character = character in "+#" or category.startswith(("L", "M", "N", "So"))
        self[code_point] = code_point if is_word_character else " "
        return self[code_point]


class _Stemmers(threading.local):
    """A set of stemmers for each thread, since a stemmer is not thread-safe."""

    def __init__(self) -> None:
        self.english = Stemmer("english", 0)
        self.russian = Stemmer("russian", 0)


_SEPARATORS = _SeparatorTable()
_stemmers = _Stemmers()


def normalize_text(text: str) -> str:
    """Return the words of `text`, with case and accents folded, joined by single spaces.

    `+` and `#` are word characters, so C++ and C# stay distinct.
    """
    folded = text.lower() if text.isascii() else fold_text(text)
    return " ".join(folded.translate(_SEPARATORS).split())


def normalize_column(strings: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Apply `normalize_text` to each of `strings`, which must have no nulls."""
    chunks = (strings[start : start + _CHUNK_ROWS] for start in range(0, len(strings), _CHUNK_ROWS))
    return pa.array((normalize_text(text) for chunk in chunks for text in chunk.to_pylist()), TEXT)


def extract_terms(text: str, *, is_query: bool = False) -> dict[str, str]:
    """Return each term of `text`, mapped to a word of `text` that has this term.

    Word boundaries are unknown in an unspaced query, so `is_query` adds all shorter n-grams.
    """
    terms = {}
    for token in text.split():
        for word in [token.lower()] if _PLAIN_TOKEN.fullmatch(token) else _split_token(token):
            if word in _NEGATIONS:
                terms[NEGATION_TERM] = NEGATION_TERM
            elif not word.isascii():
                terms.update(_extract_multilingual_terms(word, is_query))
            elif word not in _STOP_WORDS:
                terms[_stem_word(word)] = word
    return terms


def _split_token(token: str) -> Iterator[str]:
    """Yield the folded words of `token`, which has no whitespace.

    A number is whole, with its sign and inner punctuation. A host, an e-mail address or a word in
    camel case is yielded both whole and in parts.
    """
    token = _CONTRACTED_NEGATION.sub(" not", token.replace("\u2212", "-"))
    if _CAMEL_CASE_BOUNDARY.search(token):
        yield from normalize_text(token).split()
        token = _CAMEL_CASE_BOUNDARY.sub(" ", token)
    folded = token.lower() if token.isascii() else fold_text(token)
    yield from _ADDRESS.findall(folded)
    yield from _SIGNED_LITERAL.findall(folded)
    words = _SIGNED_LITERAL.sub(" ", folded).translate(_SEPARATORS).split()
    yield from filter(None, (word.lstrip("#+") for word in words))


def _stem_word(word: str) -> str:
    """Return the stem of `word`, or `word` if the stem is too short: "going" is not Go."""
    stemmer = _stemmers.russian if "\u0400" <= word < "\u0500" else _stemmers.english
    stem: str = stemmer.stemWord(word)
    return stem if len(stem) >= _MIN_STEM_CHARACTERS else word


def _extract_multilingual_terms(word: str, is_query: bool) -> Iterator[tuple[str, str]]:
    for match in _TOKEN_PATTERN.finditer(word):
        token = match[0]
        if token in _STOP_WORDS:
            continue
        script_group = match.lastindex
        if not script_group:
            yield _stem_word(token), token
        # Hiragana that is attached to another script is an inflection or a particle.
        elif is_query or script_group != _HIRAGANA_GROUP or token == word:
            is_ideographic = script_group == _IDEOGRAPH_GROUP
            ngram_length = _IDEOGRAPH_NGRAM_LENGTH if is_ideographic else _DEFAULT_NGRAM_LENGTH
            max_length = min(len(token), ngram_length)
            for length in range(1 if is_query else max_length, max_length + 1):
                ngrams = (token[i : i + length] for i in range(len(token) - length + 1))
                yield from ((ngram, ngram) for ngram in ngrams if ngram not in _STOP_WORDS)
