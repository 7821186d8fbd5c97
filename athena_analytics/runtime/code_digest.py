"""Cache keys that change whenever the package's source code changes."""

from functools import cache
from pathlib import Path

import xxhash


def compute_versioned_digest(text: str) -> bytes:
    """Return a 128-bit digest of `text` and of the package's source code.

    The source is included because any change to it may change a cached result.
    """
    return xxhash.xxh3_128_digest(_hash_source_files() + text.encode(errors="surrogatepass"))


@cache
def _hash_source_files() -> bytes:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return xxhash.xxh3_128_digest(b"".join(path.read_bytes() for path in paths))
