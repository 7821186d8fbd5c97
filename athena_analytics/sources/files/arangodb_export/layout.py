"""The mapping from collections to files in an arangoexport or arangodump directory."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.filesystems import Location, is_directory, list_directory
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.arangodb_export.documents import CollectionFile
from athena_analytics.sources.files.arangodb_export.json_scan import JsonField
from athena_analytics.sources.files.streams import File

_EXPORT_SUFFIX_PATTERN = r"\.(jsonl|ndjson|json)(\.gz)?"
_DUMP_SUFFIX_PATTERN = r"\.data\.json(\.gz)?"
_PART_NUMBER_PATTERN = r"\.\d+"
_MAX_ENCRYPTION_NAME_BYTES = 100
_COLLECTION_TYPES = {"vertex_collections": 2, "edge_collections": 3}  # ArangoDB's type codes.


@dataclass(frozen=True)
class ExportLayout:
    """The files of a graph. An empty collection may have no file."""

    vertex_files: tuple[CollectionFile, ...]
    edge_files: tuple[CollectionFile, ...]
    all_files: tuple[File, ...]  # Includes the metadata files of the dump and the named graph.


class _GraphDefinition(NamedTuple):
    """An unvalidated document of the `_graphs` collection, and the file that contains it."""

    file: File
    edge_definitions: Any
    orphan_collections: Any


def has_collection_files(file_names: list[str], selection: Selection) -> bool:
    """Return whether `file_names` are of a dump, or of an export of a collection in `selection`."""
    collections = (*selection.vertex_collections, *selection.edge_collections)
    export_pattern = rf"({'|'.join(map(re.escape, collections))}|_graphs){_EXPORT_SUFFIX_PATTERN}"
    dump_pattern = rf".*({_DUMP_SUFFIX_PATTERN}|\.structure\.json)"
    return any(re.fullmatch(f"{export_pattern}|{dump_pattern}", name) for name in file_names)


def find_layout(directory: Location, selection: Selection) -> ExportLayout:
    """Return the files in `directory` of the collections in `selection`.

    Raises:
        InputError: A collection is missing, ambiguous, incomplete or in an unsupported format.
    """
    index = _DirectoryIndex(directory)
    vertex_collections = index.resolve_collections(selection, "vertex_collections")
    edge_collections = index.resolve_collections(selection, "edge_collections")
    if selection.named_graph is not None:
        vertex_collections, edge_collections = _resolve_named_graph(index, selection.named_graph)
    vertex_files = _collect_files(index, vertex_collections)
    edge_files = _collect_files(index, edge_collections)
    return ExportLayout(vertex_files, edge_files, tuple(index.used_files.values()))


class _DirectoryIndex:
    """The file names in `directory`, and the version of each file that has been used."""

    def __init__(self, directory: Location) -> None:
        self.directory = directory
        self.used_files: dict[str, File] = {}
        self._file_names = list_directory(directory)
        for name in self._match_names(r"dump\.json|ENCRYPTION"):
            self._register_file(name)
        self._reject_encrypted_dump()
        # The content of a structure file, not its name, identifies the collection.
        self._stems_by_collection: dict[str, str] = {}
        self._types_by_collection: dict[str, object] = {}
        for name in self._match_names(r"[^.].*\.structure\.json"):
            collection, collection_type = _read_structure(self._register_file(name))
            self._stems_by_collection[collection] = name.removesuffix(".structure.json")
            self._types_by_collection[collection] = collection_type

    def resolve_collections(self, selection: Selection, setting: str) -> tuple[str, ...]:
        """Return the collections that `setting` names in `selection`.

        If it has its default and a dump has none of those, return the dump's own of that type.
        """
        collections: tuple[str, ...] = getattr(selection, setting)
        is_default = collections == Selection.model_fields[setting].default
        if not is_default or self._types_by_collection.keys() & set(collections):
            return collections
        own_collections = tuple(
            name
            for name, collection_type in self._types_by_collection.items()
            if collection_type == _COLLECTION_TYPES[setting] and not name.startswith("_")
        )
        return own_collections or collections

    def find_collection_files(
        self, collection: str, missing_reason: str = ""
    ) -> list[CollectionFile]:
        """Return the files of `collection`. `missing_reason` is for the error if it has none."""
        stem_pattern = self._build_stem_pattern(collection)
        self._reject_velocypack_files(stem_pattern)
        export_pattern = re.escape(collection) + _EXPORT_SUFFIX_PATTERN
        unsplit_names = self._match_names(f"{export_pattern}|{stem_pattern}{_DUMP_SUFFIX_PATTERN}")
        part_suffix_pattern = _PART_NUMBER_PATTERN + _DUMP_SUFFIX_PATTERN
        part_names = self._match_names(stem_pattern + part_suffix_pattern)
        self._reject_duplicate_files(collection, unsplit_names, part_names)
        self._validate_part_numbers(collection, part_names)
        names = unsplit_names or part_names
        if not names:
            # Only a dump with split files omits the data file of an empty collection.
            is_split_dump = bool(self._match_names(f".*{part_suffix_pattern}"))
            if not (is_split_dump and collection in self._stems_by_collection):
                raise self._make_missing_collection_error(collection, missing_reason)
        return [CollectionFile(self._register_file(name), collection) for name in names]

    def _build_stem_pattern(self, collection: str) -> str:
        """Return a pattern for the file name stems that arangodump may use for `collection`."""
        name_hash = hashlib.md5(collection.encode(), usedforsecurity=False).hexdigest()
        structure_stem = self._stems_by_collection.get(collection, collection)
        stems = (collection, f"{collection}_{name_hash}", structure_stem)
        return f"({'|'.join(map(re.escape, stems))})"

    def _reject_encrypted_dump(self) -> None:
        if "ENCRYPTION" not in self._file_names:
            return
        with self._register_file("ENCRYPTION").open_bytes() as stream:
            encryption = stream.read(_MAX_ENCRYPTION_NAME_BYTES).strip()
        if encryption not in (b"none", b""):
            raise InputError(
                f"{self.directory} is an encrypted dump, according to its ENCRYPTION file;"
                " dump it again without encryption.",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )

    def _reject_velocypack_files(self, stem_pattern: str) -> None:
        names = self._match_names(rf"{stem_pattern}({_PART_NUMBER_PATTERN})?\.data\.vpack(\.gz)?")
        if names:
            raise InputError(
                f"{self.directory / names[0]} is in the unsupported VelocyPack format;"
                " dump it again with --dump-vpack false.",
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )

    def _reject_duplicate_files(
        self, collection: str, unsplit_names: list[str], part_names: list[str]
    ) -> None:
        """Raise `InputError` if `collection`, or one of its parts, is stored more than once."""
        duplicates = [*unsplit_names, *part_names[:1]]
        if len(duplicates) < 2:
            duplicates = [name for name in part_names if f"{name}.gz" in part_names]
            duplicates += [f"{name}.gz" for name in duplicates]
        if duplicates:
            raise InputError(
                f"{self.directory} contains the collection {collection} twice, as {duplicates[0]}"
                f" and {duplicates[-1]}; remove the stale file.",
                code=ErrorCode.AMBIGUOUS_INPUT,
            )

    def _validate_part_numbers(self, collection: str, part_names: list[str]) -> None:
        """Raise `InputError` unless the numbers in `part_names` are consecutive from 0."""
        part_numbers = {int(re.findall(r"\d+", name)[-1]) for name in part_names}
        missing_numbers = set(range(len(part_numbers))) - part_numbers
        if missing_numbers:
            raise InputError(
                f"{self.directory} lacks part {min(missing_numbers)} of {collection}, but has part"
                f" {max(part_numbers)}; copy the whole dump again.",
                code=ErrorCode.FILE_NOT_FOUND,
            )

    def _make_missing_collection_error(self, collection: str, default_reason: str) -> InputError:
        """Return the error for the missing `collection`, with the most specific known reason."""
        dump_names = [name for name in self._file_names if _is_dump(self.directory / name)]
        unsupported_names = self._match_names(rf"{re.escape(collection)}\.(csv|xml|xgmml)(\.gz)?")
        if unsupported_names:
            reason = f"the format of {unsupported_names[0]} is unsupported; use --type jsonl"
        elif collection in self._stems_by_collection:
            reason = "the dump has its structure file but no data file"
        elif dump_names:
            reason = f"specify one database's directory, such as {self.directory / dump_names[0]}"
        else:
            reason = default_reason
        cause = f"{self.directory} has no collection {collection}"
        if reason:
            return InputError(f"{cause}: {reason}.", code=ErrorCode.GRAPH_NOT_FOUND)
        return InputError(
            f"{cause}: expected {collection}.jsonl, {collection}.json or a dump.",
            Hint("specify the collections with {}", "vertex_collections"),
            Hint("{}", "edge_collections"),
            Hint("specify one file of another format with {}", "graph"),
            code=ErrorCode.GRAPH_NOT_FOUND,
        )

    def _register_file(self, name: str) -> File:
        """Return the file `name` in the version of its first use, and add it to `used_files`."""
        return self.used_files.setdefault(name, File.from_path(self.directory / name))

    def _match_names(self, pattern: str) -> list[str]:
        return [name for name in self._file_names if re.fullmatch(pattern, name)]


def _collect_files(
    index: _DirectoryIndex, collections: Iterable[str]
) -> tuple[CollectionFile, ...]:
    """Return the files in `index` of each distinct name in `collections`."""
    return tuple(
        file for name in dict.fromkeys(collections) for file in index.find_collection_files(name)
    )


def _is_dump(path: Location) -> bool:
    """Return whether `path` is a readable directory that contains `dump.json`."""
    with suppress(InputError):
        return is_directory(path) and "dump.json" in list_directory(path)
    return False


def _read_structure(structure_file: File) -> tuple[str, object]:
    """Return the name and the type of the collection that `structure_file` describes."""
    with structure_file.open_bytes() as stream:
        try:
            parameters = json.load(stream)["parameters"]
            return str(parameters["name"]), parameters.get("type")
        except ValueError, TypeError, KeyError:
            raise InputError(
                f"{structure_file} is truncated or not a dump's structure file; dump it again.",
                code=ErrorCode.MALFORMED_FILE,
            ) from None


def _read_graph_definitions(index: _DirectoryIndex) -> dict[str, _GraphDefinition]:
    """Return the documents of the `_graphs` collection in `index`, by graph name."""
    missing_reason = "named graphs are dumped only with --include-system-collections"
    key_field = {"own_key": JsonField(("_key",), "VARCHAR")}
    attributes = ["edgeDefinitions", "orphanCollections"]
    definitions = {}
    for collection_file in index.find_collection_files("_graphs", missing_reason):
        for batch, _ in collection_file.query_documents(key_field, ["own_key"], attributes, 1):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            for name, edge_definitions, orphan_collections in rows:
                definitions[name] = _GraphDefinition(
                    collection_file.file,
                    json.loads(edge_definitions or "[]"),
                    json.loads(orphan_collections or "[]"),
                )
    return definitions


def _resolve_named_graph(
    index: _DirectoryIndex, graph_name: str
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the vertex collections and the edge collections of the named graph `graph_name`."""
    definitions = _read_graph_definitions(index)
    if graph_name not in definitions:
        known_names = ", ".join(sorted(map(str, definitions))) or "none"
        raise InputError(
            f"{index.directory} has no named graph {graph_name!r} (named graphs: {known_names}).",
            code=ErrorCode.GRAPH_NOT_FOUND,
        )
    file, edge_definitions, orphan_collections = definitions[graph_name]
    try:
        vertex_collections = [
            name for entry in edge_definitions for name in (*entry["from"], *entry["to"])
        ]
        vertex_collections.extend(orphan_collections)
        edge_collections = [entry["collection"] for entry in edge_definitions]
    except TypeError, KeyError:
        raise InputError(
            f"{file} has an invalid definition of the named graph {graph_name!r}.",
            code=ErrorCode.MALFORMED_FILE,
        ) from None
    return tuple(map(str, vertex_collections)), tuple(map(str, edge_collections))
