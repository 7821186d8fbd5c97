"""Formatting of query responses for a terminal, for a prompt and as JSON.

Every line and cell is escaped here, so stored text can neither control a terminal nor add a line.
Importing this module loads no third-party library.
"""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

lazy from pydantic import BaseModel
lazy from rich.cells import cell_len

lazy from athena_analytics.queries.responses import Labelled, QueryResponse

# Control characters, line separators, bidirectional formatting and invisible characters. A joiner
# or a variation selector is kept after a visible character outside ASCII, whose shape it changes.
_UNPRINTABLE_PATTERN = re.compile(
    "[\x00-\x1f\x7f-\x9f\u00ad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200e\u200f"
    "\u2028-\u202e\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufffb\U0001d173-\U0001d17a"
    "\U000e0000-\U000e0fff]"
    "|(?<![^\x00-\x7f\u200c\u200d\ufe00-\ufe0e])[\u200c\u200d]"
    "|(?<![^\x00-\x7f\u200c\u200d\ufe00-\ufe0f])[\ufe00-\ufe0f]"
)
# What would start a heading of the short form, if a reader took the text before it for a line.
_HEADING_MARK_PATTERN = re.compile(r"((?:^|[\n\r\u2028\u2029])[^\S\n\r\u2028\u2029]*)#")
_MAX_PROMPT_TEXT_CHARACTERS = 4000
_MAX_LINE_CHARACTERS = 600
_MAX_CELL_CHARACTERS = 200
_MAX_SHORT_LABEL_CHARACTERS = 38
_SHORT_LABEL_NAME_COUNT = 2
_CONTINUATION_INDENT = " " * 6
_COLUMN_SEPARATOR = "  "


class Table(NamedTuple):
    """A table with a title. A table without rows and a column without values are not printed."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]

    def list_nonempty_columns(self) -> list[tuple[object, ...]]:
        """Return the columns that have at least one value, each with its heading first."""
        columns = zip(self.headings, *self.rows, strict=True)
        return [column for column in columns if any(map(format_value, column[1:]))]


type TextBlocks = Iterator[str | Table]


def format_for_terminal(response: QueryResponse) -> str:
    """Return `response` as lines and aligned tables, for a terminal."""
    blocks = (
        format_table(block)
        if isinstance(block, Table)
        else sanitize_text(block, _MAX_LINE_CHARACTERS)
        for block in response.mark_duplicate_names().render_blocks()
        if not isinstance(block, Table) or block.rows
    )
    return "\n".join(blocks).lstrip("\n")


def format_for_prompt(response: QueryResponse) -> str:
    """Return `response` as compact text, for a language model's prompt."""
    lines = response.mark_duplicate_names().render_prompt_lines()
    return "\n".join(sanitize_text(line, None) for line in lines)


def format_as_json(response: BaseModel) -> str:
    """Return `response` as JSON, escaping the unprintable characters that JSON itself allows."""
    serialized = response.model_dump_json()
    return _UNPRINTABLE_PATTERN.sub(lambda match: json.dumps(match[0])[1:-1], serialized)


def format_compact_lines(blocks: TextBlocks) -> Iterator[str]:
    """Yield the lines and table rows of `blocks` without padding or empty lines."""
    for block in blocks:
        if not isinstance(block, Table):
            if line := " ".join(block.split()):
                yield sanitize_text(line, _MAX_LINE_CHARACTERS)
        elif block.rows:
            yield f"{block.title}:"
            for row in zip(*block.list_nonempty_columns(), strict=True):
                yield " | ".join(
                    sanitize_text(format_value(cell), _MAX_CELL_CHARACTERS) for cell in row
                )


def format_table(table: Table) -> str:
    """Return an empty line followed by `table`, with numeric columns aligned right.

    Columns that exceed the terminal's width wrap to an indented continuation line of each row.
    """
    max_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    lines = [""] * (len(table.rows) + 1)
    used_width = 0
    for column in table.list_nonempty_columns():
        cells = [sanitize_text(format_value(cell), _MAX_CELL_CHARACTERS) for cell in column]
        column_width = max(map(cell_len, cells))
        if used_width and used_width + column_width > max_width:
            lines = [f"{line.rstrip()}\n{_CONTINUATION_INDENT}" for line in lines]
            used_width = len(_CONTINUATION_INDENT)
        is_numeric = any(isinstance(cell, int | float) for cell in column)
        for row, cell in enumerate(cells):
            padding = " " * (column_width - cell_len(cell))
            padded_cell = padding + cell if is_numeric else cell + padding
            lines[row] += padded_cell + _COLUMN_SEPARATOR
        used_width += column_width + len(_COLUMN_SEPARATOR)
    title = sanitize_text(table.title, _MAX_CELL_CHARACTERS)
    return "\n".join(["", title, *(line.rstrip() for line in lines)])


def print_table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print `rows` as an aligned table under `title` and `headings`, unless there are none."""
    if row_list := list(rows):
        print(format_table(Table(title, headings, row_list)))


def sanitize_text(text: str, max_length: int | None = 60) -> str:
    """Escape the unprintable characters of `text`, and truncate it to `max_length` if set."""
    if not (text.isascii() and text.isprintable()):
        text = _UNPRINTABLE_PATTERN.sub(
            lambda match: match[0].encode("unicode_escape").decode(), text
        )
    return text if max_length is None or len(text) <= max_length else text[: max_length - 1] + "…"


def format_prompt_text(text: str) -> str:
    """Return the stored `text` escaped, and whole. A cut could reverse its meaning."""
    if len(text) > _MAX_PROMPT_TEXT_CHARACTERS:
        return f"(a text of {len(text):,} characters, which only the JSON form has)"
    return sanitize_text(_HEADING_MARK_PATTERN.sub(r"\1\\#", text), None)


def format_result_age(updated_at: datetime | None) -> str:
    """Return a sentence that says when the result was read from the graph."""
    return f"As of {updated_at:%Y-%m-%d %H:%M} UTC." if updated_at else "There is no result yet."


def format_count(count: int | None, singular: str, plural: str | None = None) -> str:
    """Return `count` and its noun, as in `1,200 vertices`. `plural` defaults to `singular` + s."""
    noun = singular if count == 1 else plural or singular + "s"
    return f"{count or 0:,} {noun}"


def format_value(value: object) -> str:
    """Return `value` as the text of a cell, which is empty for None.

    Numbers get thousands separators. A float has six significant digits, or from a million up to
    1e15 all of its integer digits.
    """
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:,.6g}"
    if type(value) is int:
        return f"{value:,}"
    return "" if value is None else str(value)


def format_field(name: str, value: str) -> str:
    """Return an indented line with `name` and `value` in two aligned columns."""
    return f"  {name:<15} {value}"


def format_topic_id(topic_id: object) -> str:
    """Return `topic_id` as JSON, which is the form that a command accepts as an argument."""
    return "none" if topic_id is None else sanitize_text(json.dumps(topic_id, ensure_ascii=False))


def format_short_label(topic: Labelled) -> str:
    """Return the first two names of the label of `topic`, truncated to fit a cell."""
    return sanitize_text(
        ", ".join(topic.names[:_SHORT_LABEL_NAME_COUNT]), _MAX_SHORT_LABEL_CHARACTERS
    )


def format_topic_title(topic: Labelled) -> str:
    """Return the id of `topic`, followed by its short label in quotes."""
    return f"{format_topic_id(topic.community_id)} “{format_short_label(topic)}”"
