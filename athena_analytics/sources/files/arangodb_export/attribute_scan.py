"""A byte scan that proves that a JSON file lacks some attributes, at less cost than parsing."""

import json
import os
import re
from collections.abc import Collection, Iterable

import numpy as np

from athena_analytics.graph.string_buffers import Bytes
from athena_analytics.runtime.compilation import kernel
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.sources.files.arangodb_export.json_input import is_uncompressed_local_file
from athena_analytics.sources.files.arangodb_export.json_scan import read_first_chunk
from athena_analytics.sources.files.streams import File

_CHUNK_BYTES = 1 << 18  # Small enough to stay in the CPU cache while each name is searched for.
# Scanning this many bytes costs as much as DuckDB's lookup of one absent name in one line.
_BREAK_EVEN_BYTES_PER_NAME = 50
_MAX_ESCAPE_BYTES = 6  # The length of \uXXXX, which encodes at least one byte.
_QUOTE_BYTES = 2
# The end of a JSON key. At the end of a chunk, the colon may be in the next chunk.
_KEY_END_PATTERN = rb'"\s*+(?::|\Z)'


def select_names_to_scan(file: File, names: Iterable[str]) -> set[str]:
    """Return the `names` for which scanning `file` is cheaper than DuckDB's lookup in each line."""
    first_chunk = read_first_chunk(file)
    candidates = {name for name in names if b'"%b"' % _encode_name(name) not in first_chunk}
    line_count = first_chunk.count(b"\n")
    is_cheaper = len(first_chunk) < _BREAK_EVEN_BYTES_PER_NAME * len(candidates) * line_count
    with file.open_bytes() as stream:
        return candidates if is_cheaper and is_uncompressed_local_file(file, stream) else set()


def find_absent_names(file: File, names: Collection[str]) -> set[str]:
    """Return the `names` that are not a key of any object in `file`, at any depth."""
    if not names:
        return set()
    absent_keys = {name: _encode_name(name) for name in names}
    key_patterns = {name: _compile_key_pattern(name) for name in names}
    escape_pattern = _compile_escape_pattern(set("".join(names)))
    overlap_bytes = _MAX_ESCAPE_BYTES * max(map(len, absent_keys.values())) + _QUOTE_BYTES

    def search_chunk(chunk: bytes) -> None:
        has_escape = b"\\" in chunk and escape_pattern.search(chunk)
        chunk_array = np.frombuffer(chunk, np.uint8)
        # Other threads remove names concurrently, hence the copy.
        for name, key in absent_keys.copy().items():
            is_candidate = has_escape or (
                _may_contain_key(chunk_array, key[0], key[-1], len(key)) and b'"%b"' % key in chunk
            )
            if is_candidate and key_patterns[name].search(chunk):
                absent_keys.pop(name, None)

    with file.open_bytes() as stream:

        def search_range(start: int, _stop: int, _thread: int) -> None:
            if absent_keys:
                search_chunk(os.pread(stream.fileno(), _CHUNK_BYTES + overlap_bytes, start))

        if is_uncompressed_local_file(file, stream):
            run_ranges(search_range, file.size, _CHUNK_BYTES)
        else:
            chunk = b""
            while absent_keys and (new_bytes := stream.read(_CHUNK_BYTES)):
                chunk = chunk[-overlap_bytes:] + new_bytes
                search_chunk(chunk)
    return set(absent_keys)


def _encode_name(name: str) -> bytes:
    """Encode `name` as the content of a JSON string, with only the mandatory escapes."""
    return json.dumps(name, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")


def _list_escapes(character: str) -> list[bytes]:
    """Return the patterns of the optional JSON escapes of `character`."""
    code_units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    unicode_escape = "".join(rf"\\u(?i:{code_unit})" for code_unit in code_units).encode()
    return [unicode_escape, rb"\\/"] if character == "/" else [unicode_escape]


def _compile_escape_pattern(characters: Iterable[str]) -> re.Pattern[bytes]:
    """Return a pattern that matches an optional JSON escape of any of `characters`."""
    escapes = (escape for character in characters for escape in _list_escapes(character))
    return re.compile(b"|".join(escapes))


def _compile_key_pattern(name: str) -> re.Pattern[bytes]:
    """Return a pattern that matches `name` as a JSON key, with any of its characters escaped."""
    groups = []
    for character in name:
        alternatives = [re.escape(_encode_name(character)), *_list_escapes(character)]
        groups.append(b"(?:%b)" % b"|".join(alternatives))
    return re.compile(b'"' + b"".join(groups) + _KEY_END_PATTERN)


@kernel
def _may_contain_key(text: Bytes, first_byte: int, last_byte: int, length: int) -> bool:
    """Return whether `text` has a quoted string of `length` bytes with these first and last bytes.

    `text` is a one-dimensional uint8 array. The test at offset i is: text[i] and
    text[i + length + 1] are quotes, text[i + 1] is `first_byte`, and text[i + length] is
    `last_byte`. The loop has no branch and only byte-wide values, so the compiler vectorises it.
    """
    quote = np.uint8(ord('"'))
    expected_first = np.uint8(first_byte)
    expected_last = np.uint8(last_byte)
    first_bytes = text[1:]
    last_bytes = text[length:]
    closing_bytes = text[length + 1 :]
    has_match = np.uint8(0)
    for i in range(len(closing_bytes)):
        is_match = (
            (text[i] == quote)
            & (first_bytes[i] == expected_first)
            & (last_bytes[i] == expected_last)
            & (closing_bytes[i] == quote)
        )
        has_match = np.uint8(has_match | np.uint8(is_match))
    return bool(has_match)
