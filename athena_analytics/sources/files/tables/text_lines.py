"""The lines of a delimited text file: which of them hold a row, and how one splits into cells."""

import csv
import re
from collections.abc import Iterable
from itertools import chain
from typing import TextIO

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.sources.files.streams import MOST_RECORD_BYTES, RECORD_LIMIT, File

SPACES = " "  # As a delimiter, it stands for any run of spaces and tabs.
MOST_COLUMNS = 10_000
BOM = "\ufeff"  # Files that were joined have one at the start of each part.

_BLANK = re.compile(r'[\s,;|"]*')
# A percent sign opens the comments of KONECT's files, but also an id that is URL-encoded.
_COMMENT = re.compile(r"\s*+(#|%(\s|%|$))")
_SPACES = re.compile(r"[ \t]+")
_QUOTED_OR_SPACING = re.compile(r'((?<![^ \t])"[^"]*+(?:""[^"]*+)*+"?)|\t| # .*')


def read_line(file: File, stream: TextIO, start: str = "") -> str:
    """Read to the end of the line that begins with `start`, and refuse one past the limit."""
    rest = stream.readline(MOST_RECORD_BYTES + 2)
    if len((start + rest).removesuffix("\n").encode()) > MOST_RECORD_BYTES:
        raise InputError(
            f"{file} holds a line of more than {RECORD_LIMIT}; write one row on each line.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )
    return rest if start else rest.removeprefix(BOM)


def is_blank(line: str) -> bool:
    """Tell whether a line is empty, or an empty row as a spreadsheet saves it."""
    return _BLANK.fullmatch(line) is not None


def is_comment(line: str) -> bool:
    """Tell whether a line is a comment. One that starts with a quote never is."""
    return _COMMENT.match(line) is not None


def split(line: str, delimiter: str, following: Iterable[str] = ()) -> list[str]:
    """Split one row into cells. A quoted cell may run on into `following`. Raises csv.Error.

    A row with too many columns is cut short, just past the limit.
    """
    if '"' in line:
        if csv.field_size_limit() < MOST_RECORD_BYTES:
            csv.field_size_limit(MOST_RECORD_BYTES)  # The module has no limit for one reader.
        if delimiter == SPACES:
            line = _QUOTED_OR_SPACING.sub(lambda found: found[1] or " ", line).strip() + "\n"
        rest = chain([line], following)
        cells = next(csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True), [])
    elif delimiter == SPACES:
        cells = _SPACES.split(line.partition(" # ")[0].strip(), MOST_COLUMNS)
    else:
        cells = line.split(delimiter, MOST_COLUMNS)
    return [cell.strip() for cell in cells[: MOST_COLUMNS + 1]]
