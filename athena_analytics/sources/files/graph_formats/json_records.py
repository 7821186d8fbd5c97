"""Decoding of a JSON file, and the search for its lists of vertices, edges and memories."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.graph_formats.json_layouts import match_layouts
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.surrogates import replace_unpaired_surrogates
from athena_analytics.sources.files.tables.columns import (
    format_names,
    get_named_columns,
    get_positional_columns,
)
from athena_analytics.sources.files.unread_text import contains_prose

type Record = tuple[int, Any]  # A line number or one-based position, and a JSON value.
type _KeyPath = tuple[str, ...]

_VERTEX_LIST_KEYS = ("nodes", "entities", "vertices")
_EDGE_LIST_KEYS = ("relations", "relationships", "rels", "triples", "links", "edges", "facts")
_ADJACENCY_KEY = "graph_dict"  # LlamaIndex maps each subject to its pairs of relation and object.
# Beside an edge list, LlamaIndex repeats it as `triplets`, and kg-gen its relations as `edges`.
_REDUNDANT_KEYS = ("triplets", "edges")
_DECLARED_EDGE_KEYS = (*_EDGE_LIST_KEYS, *_REDUNDANT_KEYS, _ADJACENCY_KEY)
_MAX_LIST_DEPTH = 4
_VALUE_START_PATTERN = re.compile(r"[^\s\ufeff]")


@dataclass
class RecordLists:
    """The records of a file, by what the file declares them to be.

    Attributes:
        vertices: The records of its vertex lists.
        edges: The records of its edge lists.
        mixed: The records that may be either.
        memories: The memories of mem0.
        unread_keys: The keys outside those lists that have prose.
        graph_count: The number of objects that have such lists.
    """

    vertices: list[Any] = field(default_factory=list)
    edges: list[Any] = field(default_factory=list)
    mixed: list[Any] = field(default_factory=list)
    memories: list[Any] = field(default_factory=list)
    unread_keys: dict[str, None] = field(default_factory=dict)
    graph_count: int = 0

    def add_graph(self, file: File, graph: dict[str, Any], selection: Selection) -> None:
        """Add the lists in the object `graph` of `file`, unless it has no edges and no memories."""
        lists = dict(_iterate_lists(graph, ()))
        memory_paths = [path for path, items in lists.items() if items and is_memory(items[0])]
        edge_path = _choose_edge_list(file, lists, selection)
        if edge_path is None and not memory_paths:
            return
        vertex_paths = [
            path for path in lists if path[-1] in _VERTEX_LIST_KEYS and path != edge_path
        ]
        vertex_paths.sort(key=lambda path: (not lists[path], _VERTEX_LIST_KEYS.index(path[-1])))
        read_paths = [*memory_paths, *vertex_paths[:1]]
        self.graph_count += 1
        self.memories += [memory for path in memory_paths for memory in lists[path]]
        self.vertices += [vertex for path in vertex_paths[:1] for vertex in lists[path]]
        if edge_path:
            read_paths += [edge_path, *(path for path in lists if path[-1] in _REDUNDANT_KEYS)]
            is_declared = edge_path[-1] in _DECLARED_EDGE_KEYS
            destination = self.edges if is_declared or vertex_paths else self.mixed
            destination += lists[edge_path]
        self.unread_keys |= dict.fromkeys(_find_unread_keys(graph, read_paths))


def read_records(file: File) -> tuple[str, list[Record]]:
    """Return what the row numbers count, and the values of one array or of concatenated JSON."""
    with file.open_text() as stream:
        text = replace_unpaired_surrogates(stream.read().encode()).decode()
    records: list[Record] = []
    decoder = json.JSONDecoder()
    line_number = 1
    value_start = 0
    value_end = 0
    while match := _VALUE_START_PATTERN.search(text, value_end):
        line_number += text.count("\n", value_start, match.start())
        value_start = match.start()
        try:
            value, value_end = decoder.raw_decode(text, value_start)
        except ValueError as error:
            # In JSON Lines, the decoder would report a truncated line only on the next line.
            error_line = line_number if records else getattr(error, "lineno", line_number)
            reason = format_excerpt(getattr(error, "msg", error))
            raise InputError(
                f"{file}, line {error_line} is truncated or not valid JSON: {reason};"
                " correct it, or export it again.",
                code=ErrorCode.MALFORMED_FILE,
            ) from None
        records.append((line_number, value))
    if len(records) == 1 and isinstance(records[0][1], list):
        return "object", list(enumerate(records[0][1], 1))
    return "line", records


def is_memory(value: Any) -> bool:
    """Return whether `value` is one of mem0's memories."""
    return isinstance(value, dict) and isinstance(value.get("memory"), str)


def expand_vertex(vertex: Any) -> Any:
    """Return `vertex` as an object if it is a name, or an id followed by attributes."""
    match vertex:
        case str():
            return {"name": vertex}
        case [vertex_id, dict(attributes)]:
            return attributes | {"id": vertex_id}
    return vertex


def expand_edge(edge: Any, selection: Selection, *, allow_triple: bool) -> Any:
    """Return `edge` as an object if it is a list whose roles are known, and else unchanged.

    Three strings are a subject, a predicate and an object only with `allow_triple`.
    """
    if not isinstance(edge, list):
        return edge
    if roles := get_positional_columns(selection):
        attributes = edge[-1] if len(edge) > len(roles) and isinstance(edge[-1], dict) else {}
        return attributes | {role: value for role, value in zip(roles, edge, strict=False) if role}
    match edge:
        case [source, target, dict(attributes)]:
            return attributes | {"source": source, "target": target}
        case [source, target, str(relation), dict(attributes)]:
            return attributes | {"source": source, "target": target, "relation": relation}
        case [str(subject), str(predicate), str(object_)] if allow_triple:
            return {"subject": subject, "predicate": predicate, "object": object_}
        case [str(source), str(target), int(weight) | float(weight)]:
            return {"source": source, "target": target, "weight": weight}
        case [str(source) | int(source), str(target) | int(target)]:
            return {"source": source, "target": target}
    return edge


def _iterate_lists(value: dict[str, Any], path: _KeyPath) -> Iterator[tuple[_KeyPath, list[Any]]]:
    """Yield the path and the records of each list in `value`, or map of records by id."""
    for key, entry in value.items():
        entry_path = (*path, key)
        if isinstance(entry, list):
            yield entry_path, entry
        elif not isinstance(entry, dict):
            continue
        elif key == _ADJACENCY_KEY and all(isinstance(pairs, list) for pairs in entry.values()):
            yield (
                entry_path,
                [
                    [subject, *pair] if isinstance(pair, list) else pair
                    for subject, pairs in entry.items()
                    for pair in pairs
                ],
            )
        elif key in (*_VERTEX_LIST_KEYS, *_EDGE_LIST_KEYS) and all(
            isinstance(record, dict) for record in entry.values()
        ):
            records = list(entry.values())
            if key in _VERTEX_LIST_KEYS:
                records = [{"id": vertex_id} | record for vertex_id, record in entry.items()]
            yield entry_path, records
        elif len(entry_path) < _MAX_LIST_DEPTH:
            yield from _iterate_lists(entry, entry_path)


def _choose_edge_list(
    file: File, lists: dict[_KeyPath, list[Any]], selection: Selection
) -> _KeyPath | None:
    """Return the path of the one edge list among `lists`, which may be empty, or None."""

    def has_edges(path: _KeyPath) -> bool:
        is_declared = path[-1] in _DECLARED_EDGE_KEYS
        if lists[path] and isinstance(lists[path][0], list):
            is_positional = get_positional_columns(selection) and path[-1] not in _VERTEX_LIST_KEYS
            return is_declared or bool(is_positional)
        return bool(match_layouts(lists[path], selection))

    def has_named_endpoints(path: _KeyPath) -> bool:
        has_names = bool(get_named_columns(selection, "source", "target"))
        return has_names and any(
            not layout.id_path for layout in match_layouts(lists[path], selection)
        )

    declared_paths = [path for path in lists if path[-1] in _EDGE_LIST_KEYS]
    paths = [path for path in lists if path[-1] not in _VERTEX_LIST_KEYS and has_edges(path)]
    paths = list(filter(has_named_endpoints, paths)) or paths
    paths = [path for path in paths if path in declared_paths] or paths
    if len(paths) > 1:
        raise InputError(
            f"{file} has {len(paths)} edge lists ({format_names([path[-1] for path in paths])});"
            " keep only one of them.",
            Hint("name the endpoints of one with {}", "columns"),
            code=ErrorCode.AMBIGUOUS_INPUT,
        )
    # A declared list without a known edge is chosen too, so that its keys can be reported.
    declared_paths.sort(key=lambda path: not any(isinstance(item, dict) for item in lists[path]))
    return next(iter([*paths, *declared_paths]), None)


def _find_unread_keys(value: dict[str, Any], read_paths: list[_KeyPath]) -> Iterator[str]:
    """Yield the outermost keys of `value` that have prose, and contain none of `read_paths`."""
    for key, entry in value.items():
        inner_paths = [path[1:] for path in read_paths if path[0] == key]
        if not inner_paths and contains_prose(entry):
            yield key
        elif inner_paths and all(inner_paths):
            yield from _find_unread_keys(entry, inner_paths)
