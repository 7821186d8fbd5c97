"""A graph whose partition is large enough to get an unpacked copy."""

import os
from pathlib import Path
from random import Random

VERTEX_COUNT = 1000


def make_large_graph(padding_length=0, **owner):
    """Return the edges and the vertices of a ring, all with the attributes `owner`.

    Each edge's context has 2,400 random characters, and `padding_length` compressible ones.
    """
    rng = Random(0)
    ids = [f"Tools/n{index}" for index in range(VERTEX_COUNT)]
    edges = [
        {"_from": source, "_to": target, **owner}
        | {"context_nuance": rng.randbytes(1200).hex() + "x" * padding_length}
        for source, target in zip(ids, [*ids[1:], ids[0]], strict=True)
    ]
    return edges, dict.fromkeys(ids, owner)


def get_copy_directory(state_path):
    """Return the directory that contains this user's unpacked copies for `state_path`."""
    return Path(f"{state_path}-unpacked-{os.getuid()}")


def list_copy_files(state_path):
    """Return the files of all unpacked copies for `state_path`, sorted by path."""
    return sorted(path for path in get_copy_directory(state_path).rglob("*") if path.is_file())
