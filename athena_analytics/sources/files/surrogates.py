"""Replacement of unpaired surrogate escapes in JSON, such as half an emoji, by U+FFFD."""

import re
from collections.abc import Iterator

# An escaped backslash and a surrogate pair are matched only in order to be skipped.
_ESCAPE_PATTERN = re.compile(
    rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<unpaired>u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)


def replace_unpaired_surrogates(json_bytes: bytes) -> bytes:
    """Return `json_bytes` with U+FFFD for each unpaired surrogate escape, at the same length."""
    return _ESCAPE_PATTERN.sub(
        lambda match: rb"\ufffd" if match["unpaired"] else match[0], json_bytes
    )


def replace_in_chunks(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield `chunks` after `replace_unpaired_surrogates`, although an escape may span two."""
    remainder = b""
    for chunk in chunks:
        head, quote, tail = chunk.rpartition(b'"')  # No escape continues after a quote.
        if quote:
            yield replace_unpaired_surrogates(remainder + head + quote)
            remainder = b""
        remainder += tail
    yield replace_unpaired_surrogates(remainder)
