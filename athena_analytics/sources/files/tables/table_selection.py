"""Selection of a graph's tables among the files of a directory or the sheets of a workbook."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.filesystems import Location
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.columns import format_names
from athena_analytics.sources.files.tables.reader import TableReader
from athena_analytics.sources.files.tables.sheets import expand_workbook
from athena_analytics.sources.files.tables.table import Table
from athena_analytics.sources.files.tables.table_factory import (
    open_edge_table,
    open_vertex_table,
    read_text_prefix,
    split_apoc_export,
)
from athena_analytics.sources.files.tables.text_table import TextTable

_TABLE_FILE_PATTERN = re.compile(r"[^.].*\.(csv|tsv|txt|parquet)(\.gz)?", re.IGNORECASE)
_HEADER_WORD_PATTERN = re.compile(r"[-_. ]?headers?[-_. ]?", re.IGNORECASE)
# Words in the name of a file or sheet that identify its content.
EDGE_WORDS = {"edges", "edge", "edgelist", "links", "relationships", "relations", "rels", "facts"}
_VERTEX_WORDS = {"nodes", "node", "vertices", "vertex", "entities"}


def open_table_file(file: File, selection: Selection, diagnostics: ReadDiagnostics) -> TableReader:
    """Return a reader for the edge table or workbook `file`, and for `selection.vertices`."""
    files = expand_workbook(file)
    if len(files) > 1:
        return _open_graph_tables(file, files, selection, diagnostics)
    edge_table = open_edge_table(files[0], selection, diagnostics)
    embedded_vertex_tables: list[Table] = []
    if apoc_tables := split_apoc_export(edge_table):
        diagnostics.input_summary["format"] = "APOC CSV"
        edge_table, *embedded_vertex_tables = apoc_tables
    vertex_tables = _open_explicit_vertex_tables(selection, diagnostics) or embedded_vertex_tables
    return TableReader([edge_table], vertex_tables, selection, diagnostics)


def open_table_directory(
    directory: Location, file_names: list[str], selection: Selection, diagnostics: ReadDiagnostics
) -> TableReader | None:
    """Return a reader for the tables among `file_names`, or None if none is an edge table."""
    files = [
        File.from_path(directory / name, selection.encoding)
        for name in file_names
        if _TABLE_FILE_PATTERN.fullmatch(name)
    ]
    if not (_filter_by_neo4j_field(files, ":START_ID") or filter_by_name(files, EDGE_WORDS)):
        return None
    return _open_graph_tables(directory, files, selection, diagnostics)


def _open_graph_tables(
    container: Location | File,
    files: list[File],
    selection: Selection,
    diagnostics: ReadDiagnostics,
) -> TableReader:
    """Open the `files` of `container` that have neo4j-admin headers, or else choose by name."""
    edge_files = _filter_by_neo4j_field(files, ":START_ID")
    vertex_files = _filter_by_neo4j_field(files, ":ID")
    if not edge_files:
        edge_files, vertex_files = choose_files_by_name(container, files, selection)
    chosen_files = [*edge_files, *vertex_files]
    header_files = {
        file: _find_header_file(file, chosen_files) for file in files if file not in chosen_files
    }
    part_files = [file for file, header_file in header_files.items() if header_file is not None]
    diagnostics.input_summary["files"] = [file.name for file in (*chosen_files, *part_files)]
    skipped_names = [file.name for file, header_file in header_files.items() if header_file is None]
    if skipped_names:
        diagnostics.add_skip_warning(
            f"In {container}, these tables were skipped: {format_names(skipped_names)}",
            Hint("to read one, pass it as a file with {}", "graph"),
            Hint("{}", "vertices"),
        )

    def open_with_parts(
        main_files: list[File], open_table: Callable[..., Table]
    ) -> Iterator[Table]:
        for file in main_files:
            table = open_table(file, selection, diagnostics)
            yield table
            if not (isinstance(table, TextTable) and _HEADER_WORD_PATTERN.search(file.name)):
                continue
            parts = [part for part in part_files if header_files[part] == file]
            for part in parts:
                yield TextTable(part, replace(table.dialect, skipped_lines=0))
            if not parts and table.estimate_row_count() < 2:
                diagnostics.add_skip_warning(
                    f"{file} has no rows; put them in a file of the same name without `header`."
                )

    vertex_tables = _open_explicit_vertex_tables(selection, diagnostics)
    if not vertex_tables:
        vertex_tables = list(open_with_parts(vertex_files, open_vertex_table))
    edge_tables = list(open_with_parts(edge_files, open_edge_table))
    return TableReader(edge_tables, vertex_tables, selection, diagnostics)


def choose_files_by_name(
    container: Location | File, files: list[File], selection: Selection
) -> tuple[list[File], list[File]]:
    """Return the one edge file and at most one vertex file among `files`, by their names.

    If no name identifies the edge file, it is the first that is not named as a vertex file.
    """
    vertex_files = filter_by_name(files, _VERTEX_WORDS)
    edge_files = filter_by_name(files, EDGE_WORDS) or [min(files, key=vertex_files.count)]
    if selection.vertices:
        vertex_files = []
    vertex_files = [file for file in vertex_files if file not in edge_files]
    # Older versions of GraphRAG write `nodes` in addition to `entities`.
    vertex_files = filter_by_name(vertex_files, {"entities"}) or vertex_files
    for candidates in (edge_files, vertex_files):
        if len(candidates) > 1:
            raise InputError(
                f"{container} contains both {candidates[0].name} and {candidates[1].name}.",
                Hint("pass the edge table as a file with {}", "graph"),
                Hint("the vertex table with {}", "vertices"),
                code=ErrorCode.AMBIGUOUS_INPUT,
            )
    return edge_files, vertex_files


def filter_by_name(files: list[File], words: set[str]) -> list[File]:
    """Return the `files` whose name contains one of `words` as a whole word."""
    return [file for file in files if words.intersection(re.split(r"[^a-z]+", file.name.lower()))]


def _filter_by_neo4j_field(files: list[File], field: str) -> list[File]:
    """Return the `files` whose first line contains the neo4j-admin header `field`."""
    return [file for file in files if re.match(rf"(?i).*{field}\b", read_text_prefix(file))]


def _find_header_file(file: File, candidates: list[File]) -> File | None:
    """Return the neo4j-admin header of `file` among `candidates`, or None.

    For example, `rels-header.csv` is the header of `rels-part1.csv`.
    """
    for candidate in sorted(candidates, key=lambda candidate: -len(candidate.name)):
        base_name = re.sub(r"\.\w+(\.gz)?$", "", candidate.name)
        stem, header_word_count = _HEADER_WORD_PATTERN.subn("", base_name)
        part_pattern = rf"(?i){re.escape(stem)}([-_. ]?(part|data))?[-_. \d]*\.\w+(\.gz)?"
        if header_word_count and re.fullmatch(part_pattern, file.name):
            return candidate
    return None


def _open_explicit_vertex_tables(selection: Selection, diagnostics: ReadDiagnostics) -> list[Table]:
    """Return the table in `selection.vertices` as a list, which is empty if that is not set."""
    if selection.vertices is None:
        return []
    files = expand_workbook(File.from_path(selection.vertices, selection.encoding))
    candidates = filter_by_name(files, _VERTEX_WORDS) or files
    return [open_vertex_table(candidates[0], selection, diagnostics)]
