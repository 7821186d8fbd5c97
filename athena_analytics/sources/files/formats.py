"""The formats that `--graph` accepts, and their detection by file extension and content."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.runtime.filesystems import Location, is_directory, list_directory
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.files.arangodb_export.layout import has_collection_files
from athena_analytics.sources.files.arangodb_export.reader import ArangoExportReader
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.graph_formats import (
    dot,
    json_graphs,
    matrix_market,
    neo4j_browser,
    networkx_formats,
    rdf,
    xml_graphs,
)
from athena_analytics.sources.files.graph_formats.reader import InMemoryReader, Parser
from athena_analytics.sources.files.reader import Reader
from athena_analytics.sources.files.streams import File
from athena_analytics.sources.files.tables.columns import format_names, get_positional_columns
from athena_analytics.sources.files.tables.sheets import WORKBOOK_EXTENSIONS
from athena_analytics.sources.files.tables.table_factory import PARQUET_MAGIC, read_text_prefix
from athena_analytics.sources.files.tables.table_selection import (
    EDGE_WORDS,
    choose_files_by_name,
    filter_by_name,
    open_table_directory,
    open_table_file,
)

# Returns a true value if the text at the start of a file identifies a format.
type PrefixMatcher = Callable[[str], object]


@dataclass(frozen=True)
class FileFormat:
    """A file format, detected by one of its `extensions` or by `matches_prefix`.

    A format without a `parser` is JSON, or is read as a table. `name` is stored in the run record.
    """

    name: str
    extensions: tuple[str, ...] = ()
    matches_prefix: PrefixMatcher = lambda _: False
    parser: Parser | None = None


def _make_prefix_matcher(pattern: str) -> PrefixMatcher:
    """Return a matcher for the regular expression `pattern` after any leading whitespace."""
    return re.compile(rf"\s*+{pattern}").match


def _make_xml_root_matcher(tag: str) -> PrefixMatcher:
    """Return a matcher for an XML document whose root element is `tag`, in any namespace."""
    return _make_prefix_matcher(rf"(?s:(?><[?!].*?>\s*)*+)<(\w+:)?{tag}[\s>]")


_JSON_PREFIX_PATTERN = re.compile(
    r"""(?m)[\s\[]*+ (?<!\[\[) \{ \s* ("|$)                             # an object
    | \s*+ \[ \s* ($ | \[?+ \s* ("[^"]*"|\d+) \s* , [^\t\n]* \],? \ *$)  # an array, or a pair
    """,
    re.VERBOSE,
)

ARANGO_DIRECTORY_FORMAT = "ArangoDB folder"
TABLE_DIRECTORY_FORMAT = "Folder of tables"

_JSON = FileFormat("JSON", (".json", ".jsonl", ".ndjson"), _JSON_PREFIX_PATTERN.match)
_JSON_FILE_PATTERN = re.compile(r"[^.].*\.(json|jsonl|ndjson)(\.gz)?", re.IGNORECASE)
_JSON_METADATA_NAME = "manifest.json"
_NEO4J_BROWSER_CSV = FileFormat(
    "Neo4j Browser CSV", (), neo4j_browser.matches_prefix, neo4j_browser.NEO4J_BROWSER_CSV
)
_NETWORKX_EDGE_LIST = FileFormat(
    "NetworkX edge list", (), networkx_formats.is_edge_list, networkx_formats.EDGE_LIST
)
_DELIMITED_TEXT = FileFormat("Delimited text", (), lambda _: True)

# The first format that matches is used.
FILE_FORMATS = (
    FileFormat("Parquet", (".parquet",), lambda prefix: prefix.startswith(PARQUET_MAGIC)),
    FileFormat("Workbook", WORKBOOK_EXTENSIONS),
    FileFormat("GraphML", (".graphml",), _make_xml_root_matcher("graphml"), xml_graphs.GRAPHML),
    FileFormat("GEXF", (".gexf",), _make_xml_root_matcher("gexf"), xml_graphs.GEXF),
    FileFormat("GML", (".gml",), parser=networkx_formats.GML),
    FileFormat(
        "Matrix Market",
        (".mtx",),
        _make_prefix_matcher("%%MatrixMarket"),
        matrix_market.MATRIX_MARKET,
    ),
    FileFormat("N-Triples", (".nt",), parser=rdf.RDF),
    FileFormat("Turtle", (".ttl",), parser=rdf.RDF),
    FileFormat(
        "Pajek",
        (".net",),
        _make_prefix_matcher(r"(?i:\*vertices|\*network) "),
        networkx_formats.PAJEK,
    ),
    FileFormat(
        "DOT", (".dot", ".gv"), _make_prefix_matcher(r"(strict )?(di)?graph\b.*\{ *\n"), dot.DOT
    ),
    _JSON,
    _NEO4J_BROWSER_CSV,
    _NETWORKX_EDGE_LIST,
    _DELIMITED_TEXT,
)

# By extension, the advice for unsupported files that would be detected as delimited text or JSON.
_UNSUPPORTED_EXTENSION_ADVICE = {
    ".xml": "save it as GraphML, or its edges as CSV",
    **dict.fromkeys((".rdf", ".owl", ".n3", ".nq", ".trig", ".jsonld"), "save it as Turtle"),
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"), "extract it first"),
}


def open_graph(
    path: Location, selection: Selection, thread_count: int, diagnostics: ReadDiagnostics
) -> Reader:
    """Return a reader for the file or directory `path`, and record its format in `diagnostics`."""
    if is_directory(path):
        return _open_directory(path, selection, thread_count, diagnostics)
    file = File.from_path(path, selection.encoding)
    file_format = _detect_format(file, selection)
    diagnostics.input_summary["format"] = file_format.name
    if file_format is _JSON:
        _check_ignored_settings(path, _JSON.name, ["header", "delimiter"], selection, diagnostics)
        return InMemoryReader(json_graphs.make_json_parser(selection), file, selection)
    if file_format.parser is None:
        return open_table_file(file, selection, diagnostics)
    ignored_settings = ["header", "delimiter"]
    if get_positional_columns(selection):
        ignored_settings.append("columns")
    _check_ignored_settings(path, file_format.name, ignored_settings, selection, diagnostics)
    return InMemoryReader(file_format.parser, file, selection)


def _detect_format(file: File, selection: Selection) -> FileFormat:
    """Return the format of `file`, or raise `InputError` if its extension is unsupported."""
    extension = Path(file.name.lower().removesuffix(".gz")).suffix
    prefix = read_text_prefix(file)
    file_format = next(
        candidate
        for candidate in FILE_FORMATS
        if extension in candidate.extensions or candidate.matches_prefix(prefix)
    )
    has_table_settings = get_positional_columns(selection) or selection.header
    if file_format in (_NETWORKX_EDGE_LIST, _NEO4J_BROWSER_CSV) and has_table_settings:
        file_format = _DELIMITED_TEXT
    if file_format in (_JSON, _DELIMITED_TEXT) and extension in _UNSUPPORTED_EXTENSION_ADVICE:
        advice = _UNSUPPORTED_EXTENSION_ADVICE[extension]
        raise InputError(
            f"{file} is in an unsupported format ({extension}); {advice}.",
            code=ErrorCode.UNSUPPORTED_FORMAT,
        )
    return file_format


def _open_directory(
    directory: Location, selection: Selection, thread_count: int, diagnostics: ReadDiagnostics
) -> Reader:
    """Return a reader for the tables or JSON files in `directory`, or else for its collections."""
    file_names = list_directory(directory)
    if not has_collection_files(file_names, selection):
        table_reader = open_table_directory(directory, file_names, selection, diagnostics)
        if table_reader is not None:
            diagnostics.input_summary["format"] = TABLE_DIRECTORY_FORMAT
            return table_reader
        if json_reader := _open_json_directory(directory, file_names, selection, diagnostics):
            return json_reader
    reader = ArangoExportReader(directory, selection, thread_count)
    diagnostics.input_summary["format"] = ARANGO_DIRECTORY_FORMAT
    ignored_settings = ["header", "delimiter", "columns", "encoding"]
    _check_ignored_settings(
        directory, ARANGO_DIRECTORY_FORMAT, ignored_settings, selection, diagnostics
    )
    return reader


def _open_json_directory(
    directory: Location, file_names: list[str], selection: Selection, diagnostics: ReadDiagnostics
) -> Reader | None:
    """Return a reader for the JSON files of edges and of vertices, or None without the former."""
    files = [
        File.from_path(directory / name, selection.encoding)
        for name in file_names
        if _JSON_FILE_PATTERN.fullmatch(name) and name != _JSON_METADATA_NAME
    ]
    # Those with `_from` are collections of an export, whose names the selection must state.
    edge_files = [
        file
        for file in filter_by_name(files, EDGE_WORDS)
        if '"_from"' not in read_text_prefix(file)
    ]
    if not edge_files:
        return None
    _check_ignored_settings(directory, _JSON.name, ["header", "delimiter"], selection, diagnostics)
    [edge_file], vertex_files = choose_files_by_name(directory, files, selection)
    diagnostics.input_summary["files"] = [file.name for file in (edge_file, *vertex_files)]
    skipped_names = [file.name for file in files if file not in (edge_file, *vertex_files)]
    if skipped_names:
        diagnostics.add_skip_warning(
            f"In {directory}, these files were skipped: {format_names(skipped_names)}"
        )
    parser = json_graphs.make_json_parser(selection, vertex_files)
    return InMemoryReader(parser, edge_file, selection)


def _check_ignored_settings(
    path: Location,
    format_name: str,
    ignored_settings: list[str],
    selection: Selection,
    diagnostics: ReadDiagnostics,
) -> None:
    """Warn about each of `ignored_settings` that `selection` sets, and reject a vertex table."""
    if selection.vertices:
        raise InputError(
            f"{path} is not an edge table, so it cannot be combined with a vertex table.",
            Hint("omit {}", "vertices"),
            code=ErrorCode.INVALID_SETTING,
        )
    for setting in ignored_settings:
        if getattr(selection, setting) not in (None, ()):
            cause = f"The setting `{setting}` does not apply to {path} (format: {format_name})"
            diagnostics.add_warning(cause, Hint("omit {}", setting), key=setting)
