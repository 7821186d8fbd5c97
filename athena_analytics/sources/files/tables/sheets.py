"""Conversion of a workbook's sheets to in-memory delimited text, to be read like any table."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import BinaryIO

lazy from python_calamine import CalamineError, CalamineWorkbook

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.runtime.progress import Progress
from athena_analytics.sources.files.streams import File, format_excerpt

WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm", ".xls", ".ods")


@dataclass(frozen=True, kw_only=True)
class _SheetFile(File):
    """The sheet `title` of `workbook`, as a file whose `content` is tab-separated text."""

    workbook: File
    title: str
    content: bytes = field(compare=False)

    def __str__(self) -> str:
        return f"{self.path}, sheet {format_excerpt(self.title)}"

    @property
    def name(self) -> str:
        return self.title

    @contextmanager
    def open_bytes(self) -> Iterator[BinaryIO]:
        yield io.BytesIO(self.content)

    def compute_digest(self, progress: Progress) -> str:
        return self.workbook.compute_digest(progress)


def expand_workbook(file: File) -> list[File]:
    """Return the non-empty sheets of `file` if it is a workbook, and otherwise `[file]`."""
    if not file.name.lower().removesuffix(".gz").endswith(WORKBOOK_EXTENSIONS):
        return [file]
    with file.open_bytes() as stream:
        try:
            workbook = CalamineWorkbook.from_filelike(stream)
            sheets = [
                workbook.get_sheet_by_name(title, load_merged_cells=False)
                for title in workbook.sheet_names
            ]
            rows_by_title = {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
        except CalamineError:
            raise InputError(
                f"{file} is corrupt, password-protected or not a workbook; save it again.",
                code=ErrorCode.MALFORMED_FILE,
            ) from None
    contents = {title: _to_tsv(rows) for title, rows in rows_by_title.items() if rows}
    if not contents:
        contents = {"1": b""}
    return [
        _SheetFile(
            file.path,
            file.location,
            file.version,
            len(content),
            workbook=file,
            title=title,
            content=content,
        )
        for title, content in contents.items()
    ]


def _to_tsv(rows: Sequence[Sequence[object]]) -> bytes:
    """Return `rows` as quoted, tab-separated UTF-8.

    A sheet stores integers as floats. They are converted back, so that the id 1 is not `1.0`.
    """
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    return buffer.getvalue().encode()
