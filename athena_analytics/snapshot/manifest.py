"""The manifest, which lists the compressed parts of one partition.

The web process's probes import this module, so it must not import NumPy or Arrow.
"""

from functools import cached_property
from typing import NamedTuple

import xxhash
from pydantic import BaseModel


class Part(NamedTuple):
    """A compressed batch of rows. `key` is the checksum of its `size` bytes."""

    key: str
    size: int


class Manifest(BaseModel):
    """Each table's parts in order, and the parity block `spare`, which can rebuild one of them."""

    tables: dict[str, list[Part]] = {}
    spare: Part | None = None

    @property
    def parts(self) -> list[Part]:
        """Every part that a store must keep, without repeats."""
        all_parts = [part for table_parts in self.tables.values() for part in table_parts]
        if self.spare:
            all_parts.append(self.spare)
        return list(dict.fromkeys(all_parts))

    @cached_property
    def digest(self) -> str:
        """The checksum of this manifest, which identifies the partition's contents."""
        return compute_checksum(self.model_dump_json().encode())


def compute_checksum(data: bytes) -> str:
    """Return the 128-bit XXH3 hash of `data`, as 32 hexadecimal digits."""
    return xxhash.xxh3_128_hexdigest(data)
