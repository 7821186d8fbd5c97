"""Tell text that holds a graph in another shape from a list of edges, which it would pass for."""

import re

from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.hints import Hint
from athena_analytics.sources.files.streams import File

NUMBER = re.compile(r"[-+]?(\d++[.,]?\d*+|\.\d++)([eE][-+]?\d++)?")


def refuse_other_shapes(file: File, rows: list[list[str]]) -> None:
    """Raise InputError if the first rows of a table without a known header are no edges."""
    shapes = {"an adjacency matrix": _is_matrix, "a list of each vertex's neighbours": _is_lists}
    for name, fits in shapes.items():
        if len(rows) > 1 and fits(rows):
            raise InputError(
                f"{file} looks like {name}, which is not read.",
                Hint(
                    "write one edge on each line, or if it has that, name its columns with {}",
                    "columns",
                ),
                code=ErrorCode.UNSUPPORTED_FORMAT,
            )


def _is_matrix(rows: list[list[str]]) -> bool:
    top, *body = rows
    size, labels = len(top), [row[0] for row in body]
    if not NUMBER.fullmatch(top[0]) or all(len(row) >= size > 3 for row in body):
        labelled = len(body) > 1 and labels in (top[: len(body)], top[1 : len(rows)])
        if labelled and all(NUMBER.fullmatch(cell or "0") for row in body for cell in row[1:]):
            return True
    cells = {cell for row in rows for cell in row}
    if size < 3 or {*map(len, rows)} != {size} or not all(map(NUMBER.fullmatch, cells)):
        return False
    if len(rows) != size:  # It is not square, or too long to be seen whole.
        return size > 3 and len(rows) > 2 and (size > 100 or cells <= {"0", "1"})
    hollow = not any(row[i].strip("0.,e+") for i, row in enumerate(rows))
    return size > 4 or hollow or rows == [list(column) for column in zip(*rows, strict=True)]


def _is_lists(rows: list[list[str]]) -> bool:
    """Look for rows that each start with another vertex, and go on with more than one."""
    if all(re.search(r":( |$)", row[0]) for row in rows):
        return True
    firsts = {row[0] for row in rows}
    # The neighbours may share one cell.
    rows = [
        re.split(r"[,;|](?! )", row[0]) + re.split(r"\s*[,;|]\s*", row[1])
        if len(row) == 2 and row[1] not in firsts
        else row
        for row in rows
    ]
    if len({row[0] for row in rows}) < len(rows):
        return False
    known, widths = {cell for row in rows for cell in row[:2]}, {*map(len, rows)}
    further = [cell for row in rows for cell in row[2:]]
    are_ids = 2 * sum(cell in known for cell in further) > len(further)
    return len(widths) > 3 or (are_ids and widths != {3})
