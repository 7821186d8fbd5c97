"""The `**settings` of the Python API as TypedDicts, so that type checkers detect misspelled keys.

The keys mirror the fields of `JobSettings`, which validates the values; a test compares the two.
None leaves a setting unset. docs/running.md describes each setting.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from os import PathLike
from typing import Any, TypedDict

type _Path = str | PathLike[str]


class EdgeFilterSettings(TypedDict, total=False):
    """The settings that filter and weight edges, and assign them to scopes."""

    relations: Sequence[str] | None
    min_confidence: float | None
    half_life: float | None
    window: float | None
    as_of: str | date | float | None
    time_attribute: str | None
    created_attribute: str | None
    tenant_attribute: str | None
    user_attribute: str | None


class ReadingSettings(EdgeFilterSettings, total=False):
    """The keyword arguments of `Graph.from_files`."""

    vertex_collections: Sequence[str] | None
    edge_collections: Sequence[str] | None
    named_graph: str | None
    weight_attribute: str | None
    vertices: _Path | None
    columns: Sequence[str] | Mapping[str, str] | None
    header: bool | None
    delimiter: str | None
    encoding: str | None


class SearchSettings(EdgeFilterSettings, total=False):
    """The keyword arguments of `find_communities`."""

    levels: int | None
    resolution: float | None
    embedding_model: _Path | None
    fresh: bool | None
    max_rounds: int | None
    threads: int | None
    memory_limit: int | str | None
    deadline: float | None


class RunSettings(ReadingSettings, SearchSettings, total=False):
    """The keyword arguments of `run_job`."""

    backend: Sequence[str] | None
    stages: Sequence[str] | None
    params: Mapping[str, Mapping[str, Any]] | None
    aliases: _Path | None
    undirected: bool | None
    dry_run: bool | None
    full_read: bool | None
    allow_shrink: bool | None
    keep_runs: int | None
