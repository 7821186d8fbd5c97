"""The speakers of a scope: the entities that stand for the people whose conversations it records.

An extractor calls one speaker sometimes "User" and sometimes by name. With n entities in the scope,
these are its speakers:

1. An entity that is named "User".
2. A person with edges to at least n / 5 entities, and at least half as many edges as any entity.
3. The person with the most edges besides "User", if no other person has half as many, and no edge
   joins the two. A friend or a partner nearly always has such an edge.

Only outgoing edges count. A person is an entity in `Identities`. In a scope without that
collection, the second rule applies to any entity with ten edges in a sparse graph.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.name_normalization import get_display_names
from athena_analytics.graph.memory_shape import (
    MAX_MEMORY_SIZE,
    MIN_SPEAKER_FRACTION,
    has_memory_density,
)
from athena_analytics.graph.types import Counts, Mask
from athena_analytics.snapshot.packing import SnapshotTables
from athena_analytics.snapshot.scope_batch import decode_scopes

PERSON_ID_PREFIX = "Identities/"

_GENERIC_NAME_PATTERN = r"^(the[ _])?user$"
_MIN_EDGE_COUNT = 2
_MIN_HUB_EDGE_COUNT = 10
_MIN_SECOND_NAME_EDGE_COUNT = 3


class Speakers(NamedTuple):
    """The speakers of one or more scopes.

    Attributes:
        is_speaker: A mask of the entities.
        name_pairs: The (n, 2) positions of "User" and of the entity that is the same person.
    """

    is_speaker: Mask
    name_pairs: Counts


def read_speakers(tables: SnapshotTables) -> Speakers | None:
    """Return the speakers in `tables`, or None if they hold one scope that is too large for any."""
    scope_columns = [batch["scope"] for batch in tables.read_batches("entities", ["scope"])]
    if sum(column.null_count for column in scope_columns) > MAX_MEMORY_SIZE:
        return None
    return find_speakers(
        tables.read_table("entities", ["_id", "name", "scope"]),
        tables.read_table("edges", ["source", "target"]),
    )


def find_speakers(entities: pa.Table, edges: pa.Table) -> Speakers:
    """Return the speakers among `entities`. A scope over `MAX_MEMORY_SIZE` entities has none."""
    if entities["scope"].null_count > MAX_MEMORY_SIZE or not len(entities):
        return Speakers(np.zeros(len(entities), np.bool_), np.empty((0, 2), np.int64))
    scopes = decode_scopes(entities["scope"])
    sizes = np.bincount(scopes)
    is_small = (sizes <= MAX_MEMORY_SIZE)[scopes]
    source, target = np.asarray(edges["source"]), np.asarray(edges["target"])
    edge_counts = np.bincount(source, minlength=len(scopes))

    def count_by_scope(mask: Mask) -> Counts:
        counts: Counts = np.bincount(scopes[mask], minlength=len(sizes))[scopes]
        return counts

    def compute_max_edge_count(mask: Mask) -> Counts:
        maximums = np.zeros(len(sizes), np.int64)
        np.maximum.at(maximums, scopes[mask], edge_counts[mask])
        return maximums[scopes]

    names = get_display_names(entities)
    has_generic_name = pc.match_substring_regex(names, _GENERIC_NAME_PATTERN, ignore_case=True)
    is_generic = np.array(has_generic_name, np.bool_) & is_small
    is_person = np.array(pc.starts_with(entities["_id"], PERSON_ID_PREFIX), np.bool_) & is_small
    is_memory = has_memory_density(sizes, 2 * np.bincount(scopes[source], minlength=len(sizes)))
    is_memory_hub = is_memory[scopes] & (edge_counts >= _MIN_HUB_EDGE_COUNT)
    is_dominant = is_person | (is_memory_hub & (count_by_scope(is_person) == 0))
    is_dominant &= edge_counts >= np.maximum(MIN_SPEAKER_FRACTION * sizes[scopes], _MIN_EDGE_COUNT)
    is_dominant &= 2 * edge_counts >= compute_max_edge_count(is_small)

    is_named_person = is_person & ~is_generic
    is_leading = is_named_person & (2 * edge_counts > compute_max_edge_count(is_named_person))
    is_second_name = is_leading & (count_by_scope(is_leading) == 1)
    is_second_name &= (edge_counts >= _MIN_SECOND_NAME_EDGE_COUNT) & (
        count_by_scope(is_generic) > 0
    )
    is_second_name[target[is_generic[source]]] = False
    is_second_name[source[is_generic[target]]] = False

    generic_by_scope = np.zeros(len(sizes), np.int64)
    generic_by_scope[scopes[is_generic]] = np.flatnonzero(is_generic)
    second_names = np.flatnonzero(is_second_name)
    return Speakers(
        is_generic | is_dominant | is_second_name,
        np.stack([generic_by_scope[scopes[second_names]], second_names], axis=1),
    )
