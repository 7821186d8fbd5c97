"""Stage descriptions as JSON and Markdown. Running this module prints docs/stages.md."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from athena_analytics.algorithms.catalogue import get_all_stages
from athena_analytics.algorithms.catalogue.stage import Stage

type _TableRow = tuple[str, ...]

_TABLE_HEADERS = ("Parameter", "Values", "Default", "Description")
_TYPE_NAMES = {"boolean": "true, false", "string": "text", "array": "list"}
_BOUND_OPERATORS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
}
# A bound this large only prevents integer overflow in a kernel, and is not displayed.
_MIN_HIDDEN_BOUND = 2**31 - 1
_INTRODUCTION = """# Stage reference

Every stage, its columns and its parameters. [algorithms.md](algorithms.md) explains how to choose
and run them, and `athena-analytics algorithms NAME` prints the content of one section.

This page is generated from the catalogue:

```sh
python -m athena_analytics.algorithms.catalogue.reference > docs/stages.md
```"""


def describe_stage(stage: Stage) -> dict[str, Any]:
    """Return a JSON-serialisable description of `stage`, with the JSON Schema of its parameters."""
    return {
        "name": stage.name,
        "description": stage.description,
        "columns": stage.columns,
        "parameters": stage.params.model_json_schema(),
        "aliases": list(stage.aliases),
        "parameter_aliases": stage.params.get_applicable_aliases(),
    }


def format_aliases(stage: Stage) -> str:
    """Return a sentence that lists the aliases of `stage` and its parameters, or "" if none."""
    phrases = []
    for alias, defaults in stage.aliases.items():
        overrides = "".join(f" with `{key}={value}`" for key, value in defaults.items())
        phrases.append(f"`{alias}` for the stage{overrides}")
    for alias, name in stage.params.get_applicable_aliases().items():
        phrases.append(f"`{alias}` for `{name}`" if name else f"`{alias}`, which is ignored")
    return f"Also accepted: {'; '.join(phrases)}." if phrases else ""


def list_parameter_rows(stage: Stage) -> list[_TableRow]:
    """Return (name, values, default, description) for each parameter of `stage`, required first."""
    schemas = stage.params.model_json_schema()["properties"]
    return [
        (name, _format_allowed_values(schema), _format_default(schema), schema["description"])
        for name, schema in sorted(schemas.items(), key=lambda item: "default" in item[1])
    ]


def render_markdown() -> str:
    """Return the content of docs/stages.md.

    A parameter that is identical in several stages is described only under the first of them.
    """
    paragraphs = [_INTRODUCTION]
    first_stage_by_row: dict[_TableRow, str] = {}
    for stage in get_all_stages().values():
        column_lines = [f"- `{name}`: {description}" for name, description in stage.columns.items()]
        paragraphs += [f"## {stage.name}", stage.description, "\n".join(column_lines)]
        rows_by_first_stage: defaultdict[str, list[_TableRow]] = defaultdict(list)
        for row in list_parameter_rows(stage):
            first_stage = first_stage_by_row.setdefault(row, stage.name)
            rows_by_first_stage[first_stage].append((f"`{row[0]}`", *row[1:]))
        if new_rows := rows_by_first_stage.pop(stage.name, None):
            paragraphs.append(_render_table(_TABLE_HEADERS, new_rows))
        for first_stage, shared_rows in rows_by_first_stage.items():
            names = ", ".join(row[0] for row in shared_rows)
            paragraphs.append(f"As in [{first_stage}](#{first_stage}): {names}.")
        paragraphs.append(format_aliases(stage))
    return "\n\n".join(filter(None, paragraphs))


def _format_allowed_values(schema: dict[str, Any]) -> str:
    """Format the enumeration, or the type and bounds, of the JSON Schema `schema`."""
    schema = schema.get("anyOf", [schema])[0]
    if "enum" in schema:
        return ", ".join(schema["enum"])
    bounds = [
        f"{operator} {schema[keyword]:.10g}"
        for keyword, operator in _BOUND_OPERATORS.items()
        if keyword in schema and schema[keyword] < _MIN_HIDDEN_BOUND
    ]
    type_name = _TYPE_NAMES.get(schema["type"], schema["type"])
    return f"{type_name} {', '.join(bounds)}".strip()


def _format_default(schema: dict[str, Any]) -> str:
    """Format the default of the JSON Schema `schema`, or return "required" or "unset"."""
    if "default" not in schema:
        return "required"
    default = schema["default"]
    if default is None or default == []:
        return "unset"
    return default if isinstance(default, str) else json.dumps(default)


def _render_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return `headers` and `rows` as a Markdown table."""
    separator_row = ["---"] * len(headers)
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in (headers, separator_row, *rows)
    )


if __name__ == "__main__":
    print(render_markdown())
