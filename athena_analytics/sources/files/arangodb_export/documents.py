"""Reading of one file of a collection's documents as Arrow batches."""

import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.schemas import VERTICES, format_attribute_column
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.graph.edge_attributes import EDGE_ATTRIBUTES, ValueType, resolve_input_names
from athena_analytics.graph.statements import STATEMENT_ATTRIBUTES
from athena_analytics.graph.types import Counts
from athena_analytics.hints import Hint
from athena_analytics.runtime.duckdb_connection import quote_sql_string
from athena_analytics.settings.selection import Selection
from athena_analytics.sources.community_ids import canonicalize_ids
from athena_analytics.sources.edge_filters import ENDPOINTS_ROLE
from athena_analytics.sources.edges import EdgeRole, RawEdges, get_edge_attribute_names
from athena_analytics.sources.files.arangodb_export.attribute_scan import (
    find_absent_names,
    select_names_to_scan,
)
from athena_analytics.sources.files.arangodb_export.envelopes import (
    compute_live_row_mask,
    has_envelopes,
)
from athena_analytics.sources.files.arangodb_export.json_scan import (
    JsonField,
    format_row_location,
    is_json_array,
    read_first_chunk,
    scan_json,
    split_into_byte_ranges,
)
from athena_analytics.sources.files.diagnostics import ReadDiagnostics
from athena_analytics.sources.files.streams import File, format_excerpt
from athena_analytics.sources.files.unread_text import find_text_fields

_ENDPOINT_NAMES = {"source": "_from", "target": "_to"}
_VERTEX_FIELDS = {
    "id": JsonField(("_id",), "VARCHAR"),
    "own_key": JsonField(("_key",), "VARCHAR"),
    "name": JsonField(("name",), "VARCHAR"),
    "community": JsonField(("community_id",), "JSON"),
} | {name: JsonField((name,), "JSON") for name in STATEMENT_ATTRIBUTES}
_STATEMENTS_SQL = "CASE WHEN coalesce({0}) NOT NULL THEN json_array({0})::VARCHAR END".format(
    ", ".join(f'"{name}"' for name in STATEMENT_ATTRIBUTES)
)
# Each pattern captures the string value of its attribute.
_STRING_VALUE_PATTERNS = [
    re.compile(rb'"%b"\s*:\s*"((?:[^"\\]+|\\.)*+)' % name)
    for name in (b"_id", b"_key", b"(?:name|description|summary)")
]
# A value that is not a JSON number becomes NaN. That includes a string, which keeps its quotes.
_NUMBER_SQL = "CASE WHEN {0} NOT NULL THEN coalesce(TRY_CAST({0}::VARCHAR AS DOUBLE), 'nan') END"
# An escape \uXXXX has six bytes and encodes at most three.
_ESCAPE_OVERHEAD_BYTES = 3
_SAMPLE_BYTES = 1 << 18
_ENVELOPE_KEYS = {"type", "key", "rev", "tick", "data"}


@dataclass(frozen=True)
class CollectionFile:
    """A file of JSON Lines or one JSON array, optionally gzipped, with or without envelopes."""

    file: File
    collection: str
    byte_range: range | None = None  # The bytes to read, or None for the whole file.
    # Caches, for each name that was scanned for, whether the whole file lacks it.
    _is_absent: dict[str, bool] = field(default_factory=dict, compare=False)

    def split_file(self, part_bytes: int) -> list[Self]:
        """Split the file into parts of about `part_bytes`, if its format allows that."""
        if has_envelopes(self.file):
            return [self]
        byte_ranges = split_into_byte_ranges(self.file, part_bytes)
        if len(byte_ranges) <= 1:
            return [self]
        return [replace(self, byte_range=byte_range) for byte_range in byte_ranges]

    def read_vertices(
        self, attributes: Sequence[str], diagnostics: ReadDiagnostics, thread_count: int = 1
    ) -> Iterator[pa.RecordBatch]:
        """Yield `VERTICES` batches with `attributes`. A missing `_id` is derived from `_key`."""
        self._warn_about_unread_text(["name", *STATEMENT_ATTRIBUTES, *attributes], diagnostics)
        id_sql = f"coalesce(id, {quote_sql_string(f'{self.collection}/')} || own_key)"
        expressions = [id_sql, "name", "community", "false", "0", _STATEMENTS_SQL]
        attribute_fields = [(format_attribute_column(name), pa.json_()) for name in attributes]
        schema = pa.schema([*VERTICES, *attribute_fields])
        community_index = VERTICES.get_field_index("community_id")
        batches = self.query_documents(_VERTEX_FIELDS, expressions, attributes, thread_count)
        # Closing stops the parser threads, even while a traceback refers to `batches`.
        with closing(batches):
            for batch, row_indexes in batches:
                if batch[0].null_count:
                    row = pc.index(batch[0].is_null(), True).as_py()
                    raise InputError(
                        f"{self._locate_row(row_indexes, row)} has neither _id nor _key;"
                        " export it with one of them.",
                        code=ErrorCode.MISSING_ATTRIBUTE,
                    )
                community_ids = canonicalize_ids(batch[community_index])
                batch = batch.set_column(community_index, "community_id", community_ids)
                yield batch.rename_columns(schema.names).cast(schema)

    def read_edges(
        self,
        selection: Selection,
        attributes: Sequence[str],
        diagnostics: ReadDiagnostics,
        thread_count: int = 1,
    ) -> Iterator[pa.RecordBatch]:
        """Yield the edges that pass `selection` as `EDGES` batches with `attributes`."""
        summary_columns = _ENDPOINT_NAMES | get_edge_attribute_names(selection)
        diagnostics.input_summary.setdefault("columns", summary_columns)
        diagnostics.directions.add(True)
        input_names = self._select_input_names(selection)
        self._warn_about_unread_text([*input_names.values(), *attributes], diagnostics)
        fields, expressions = _build_edge_query(input_names)
        batches = self.query_documents(fields, expressions, attributes, thread_count)
        # Closing stops the parser threads, even while a traceback refers to `batches`.
        with closing(batches):
            for batch, row_indexes in batches:
                columns = dict(zip(input_names, batch.columns, strict=False))
                json_columns = [column.cast(pa.json_()) for column in batch.columns[len(columns) :]]
                source = columns.pop("source")
                target = columns.pop("target")
                raw_edges = RawEdges(
                    source,
                    target,
                    partial(self._describe_value, input_names, row_indexes),
                    attributes=dict(zip(attributes, json_columns, strict=True)),
                    weight_hints=(Hint("correct it, or set {}", "weight_attribute"),),
                    locate_row=partial(self._locate_row, row_indexes),
                    **columns,
                )
                yield diagnostics.select_edges(raw_edges, selection)

    def query_documents(
        self,
        fields: Mapping[str, JsonField],
        expressions: Sequence[str],
        attributes: Sequence[str],
        thread_count: int,
    ) -> Generator[tuple[pa.RecordBatch, Counts]]:
        """Yield batches of the SQL `expressions` over `fields`, then `attributes` as JSON strings.

        Each batch is paired with its rows' indexes, which `format_row_location` accepts.
        """
        attribute_fields = {
            f"extra{index}": JsonField((name,), "JSON") for index, name in enumerate(attributes)
        }
        fields = {**fields, **attribute_fields}
        is_live = None
        if has_envelopes(self.file):
            fields = {
                alias: JsonField(("data", *path), sql_type)
                for alias, (path, sql_type) in fields.items()
            }
            is_live = compute_live_row_mask(self.file, thread_count)
        select_list = ", ".join([*expressions, *attribute_fields])
        batches = scan_json(self.file, fields, select_list, thread_count, self.byte_range)
        next_index = 0
        with closing(batches):
            for batch in batches:
                row_indexes = np.arange(next_index, next_index + len(batch))
                next_index += len(batch)
                if is_live is None:
                    yield batch, row_indexes
                else:
                    is_row_live = is_live[row_indexes]
                    yield batch.filter(is_row_live), row_indexes[is_row_live]

    def find_absent_attributes(
        self, names: set[str], selection: Selection | None = None
    ) -> set[str]:
        """Return attributes that no document has, including every such attribute in `names`.

        With `selection`, the same scan covers the attributes of `read_edges`, if that is faster.
        """
        if selection is not None:
            names = names | select_names_to_scan(self.file, resolve_input_names(selection).values())
        unscanned_names = names - self._is_absent.keys()
        absent_names = find_absent_names(self.file, unscanned_names)
        self._is_absent.update({name: name in absent_names for name in unscanned_names})
        return {name for name, is_absent in self._is_absent.items() if is_absent}

    def sample_documents(self) -> list[dict[str, Any]]:
        """Return the first documents of the file, without their system attributes."""
        text = read_first_chunk(self.file)[:_SAMPLE_BYTES].decode(errors="ignore")
        decoder = json.JSONDecoder()
        documents = []
        offset = 0
        with suppress(ValueError, RecursionError):  # The sample ends inside a document.
            while True:
                document, offset = decoder.raw_decode(text, text.index("{", offset))
                if document.keys() <= _ENVELOPE_KEYS and isinstance(document.get("data"), dict):
                    document = document["data"]
                documents.append({key: document[key] for key in document if key[:1] != "_"})
        return documents

    def _warn_about_unread_text(
        self, read_names: Iterable[str], diagnostics: ReadDiagnostics
    ) -> None:
        """Warn about text in the first documents that is in none of the attributes `read_names`."""
        if self.byte_range is None or self.byte_range.start == 0:
            names = find_text_fields(self.sample_documents(), {*read_names})
            diagnostics.add_unread_text_warning(self.file, names)

    def estimate_size(self, *, include_text: bool = True) -> tuple[int, int]:
        """Estimate the document count and, with `include_text`, the bytes of the ids and names."""
        is_array = is_json_array(self.file)
        needs_values = include_text or is_array
        document_count = 0.0
        text_bytes = 0.0
        for content, scale in self.file.iter_samples(b"}" if is_array else b"\n"):
            ids, keys, names = (
                pattern.findall(content) if needs_values else []
                for pattern in _STRING_VALUE_PATTERNS
            )
            if is_array:
                sampled_count = max(len(ids), len(keys), content.count(b'"_from"'))
            else:
                sampled_count = len(re.findall(rb"{.*", content))
            id_bytes = _count_decoded_bytes(ids)
            if not id_bytes:
                prefix_bytes = len(self.collection) + len("/")
                id_bytes = _count_decoded_bytes(keys) + sampled_count * prefix_bytes
            document_count += sampled_count * scale
            text_bytes += (id_bytes + _count_decoded_bytes(names)) * scale
        return round(document_count), round(text_bytes)

    def _select_input_names(self, selection: Selection) -> dict[str, str]:
        """Return, by role, the endpoints and the attributes that the file is not known to lack."""
        absent_names = set() if self.byte_range else self.find_absent_attributes(set(), selection)
        absent_names.difference_update(_ENDPOINT_NAMES.values())
        input_names = _ENDPOINT_NAMES | resolve_input_names(selection)
        return {role: name for role, name in input_names.items() if name not in absent_names}

    def _locate_row(self, row_indexes: Counts, row: int) -> str:
        return format_row_location(self.file, self.byte_range, row_indexes[row])

    def _describe_value(
        self, input_names: Mapping[str, str], row_indexes: Counts, role: EdgeRole, row: int
    ) -> str:
        """Format the location and the JSON value of `role` in `row` of a batch.

        The value is read again, so that the text of valid values need not be copied.
        """
        location = self._locate_row(row_indexes, row)
        if role == ENDPOINTS_ROLE:
            return f"{location} lacks _from or _to"
        name = input_names[role]
        row_index = row_indexes[row]
        with closing(self.query_documents({}, [], [name], 1)) as batches:
            batch, batch_indexes = next(
                (batch, indexes) for batch, indexes in batches if row_index in indexes
            )
        value = batch[0].cast(pa.string())[np.searchsorted(batch_indexes, row_index)]
        return f"{location} has the {name} {format_excerpt(value)}"


def _build_edge_query(input_names: Mapping[str, str]) -> tuple[dict[str, JsonField], list[str]]:
    """Return the field and the SQL expression that read each role of `input_names`."""
    fields = {}
    expressions = []
    for role, name in input_names.items():
        if role in EDGE_ATTRIBUTES and EDGE_ATTRIBUTES[role].value_type is ValueType.NUMBER:
            fields[role] = JsonField((name,), "JSON")
            expressions.append(_NUMBER_SQL.format(role))
        else:
            fields[role] = JsonField((name,), "VARCHAR")
            expressions.append(f'"{role}"')
    return fields, expressions


def _count_decoded_bytes(json_strings: list[bytes]) -> int:
    """Return an upper bound on the total size of `json_strings` after they are unescaped."""
    content = b"".join(json_strings)
    return len(content) - _ESCAPE_OVERHEAD_BYTES * content.count(b"\\u")
