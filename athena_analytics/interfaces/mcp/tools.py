"""The definition of each query as an MCP tool, and the form of its reply."""

import re
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from mcp import types

from athena_analytics.queries.declaration import Query
from athena_analytics.queries.responses import QueryResponse
from athena_analytics.queries.text import format_for_prompt

MAX_REPLY_CHARACTERS = 12_000


class _ToolText(NamedTuple):
    title: str
    usage: str


# In the order in which they are listed: an agent rarely needs more than the first four.
TOOL_TEXTS = {
    "recall": _ToolText(
        "Recall facts", "Use this first, for any question about what the user said, did or uses."
    ),
    "profile": _ToolText(
        "Profile the user",
        "Use this once at the start of a conversation, to learn who the user is.",
    ),
    "neighbours": _ToolText(
        "List an entity's facts", "Use this for all that is known about one entity."
    ),
    "find": _ToolText("Find an entity", "Use this when a name is ambiguous, partial or misspelt."),
    "entity": _ToolText(
        "Describe an entity", "Use this to see which subjects an entity belongs to."
    ),
    "related": _ToolText("List related entities", "Use this to find what is similar or nearby."),
    "path": _ToolText("Connect two entities", "Use this to learn how two things are connected."),
    "communities": _ToolText(
        "List subjects", "Use this to see what the memory is about, or what is active."
    ),
    "community": _ToolText(
        "Describe a subject", "Use this for the details of a topic whose id you have."
    ),
    "members": _ToolText("List a subject's entities", "Use this to see all that a topic contains."),
    "bridges": _ToolText("List bridges", "Use this to find what ties different subjects together."),
    "changes": _ToolText("List changes", "Use this to see which subjects appeared, grew or ended."),
    "history": _ToolText("Show a history", "Use this to follow one topic or entity over time."),
    "duplicates": _ToolText("List duplicates", "Use this to find one thing under two names."),
    "top": _ToolText(
        "Rank by an algorithm", "Use this only if the job runs a stage such as pagerank."
    ),
    "batch": _ToolText(
        "Look up entities", "Use this for the subjects of many entities whose ids you have."
    ),
    "scopes": _ToolText("List users", "Use this to learn the values of `tenant` and `user`."),
    "overview": _ToolText(
        "Show the last run", "Use this to check the size and the age of the result."
    ),
}
# Every tool calls its one entity or topic `id`.
_RENAMED_PARAMETERS = ("entity_id", "community_id")
_COMMAND_LINE_HINT = re.compile(
    r"More with (?:communities --parent (?P<parent>.+) |.*)--offset (?P<offset>\d+)"
)


def describe_tool(query: Query, hidden_parameters: Collection[str]) -> types.Tool:
    """Return the tool definition of `query`, without `hidden_parameters` in its input schema."""
    schema = query.build_request_model().model_json_schema()
    properties = {
        _get_tool_name(name): _simplify_schema(property_schema)
        for name, property_schema in schema["properties"].items()
        if name not in hidden_parameters
    }
    title, usage = TOOL_TEXTS[query.name]
    return types.Tool(
        name=query.name,
        title=title,
        description=f"{query.summary} {usage}",
        input_schema={
            "type": "object",
            "properties": properties,
            "required": list(map(_get_tool_name, schema.get("required", ()))),
            "additionalProperties": False,
        },
        annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
    )


def to_query_arguments(query: Query, tool_arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `tool_arguments` under the parameter names of `query`."""
    query_names = {_get_tool_name(parameter.name): parameter.name for parameter in query.parameters}
    return {query_names.get(name, name): value for name, value in tool_arguments.items()}


def build_reply(
    execute: Callable[[dict[str, Any]], QueryResponse], arguments: dict[str, Any]
) -> str:
    """Return the short form of `execute(arguments)`, within `MAX_REPLY_CHARACTERS`.

    A page that is too long is requested again with fewer items, so that its offset stays right.
    """
    response = execute(arguments)
    lines = _format_lines(response)
    while sum(map(len, lines)) + len(lines) > MAX_REPLY_CHARACTERS:
        item_count = len(getattr(response, "items", ()))
        if item_count < 2 or "next_offset" not in type(response).model_fields:
            return _truncate_lines(lines)
        response = execute(arguments | {"limit": item_count // 2})
        lines = _format_lines(response)
    return "\n".join(lines)


def _format_lines(response: QueryResponse) -> list[str]:
    """Return the short form of `response`, with hints that name arguments instead of flags."""
    lines = []
    for line in format_for_prompt(response).split("\n"):
        hint = _COMMAND_LINE_HINT.fullmatch(line)
        if not hint:
            lines.append(line)
        elif hint["parent"]:
            arguments = f"parent={hint['parent']} and offset={hint['offset']}"
            lines.append(f"For more, call communities with {arguments}.")
    if (offset := getattr(response, "next_offset", None)) is not None:
        lines.append(f"For more, call this tool again with offset={offset}.")
    return lines


def _truncate_lines(lines: list[str]) -> str:
    note = "The rest is left out; ask for less."
    text = "\n".join(lines)[: MAX_REPLY_CHARACTERS - len(note)]
    return text[: text.rfind("\n") + 1] + note


def _get_tool_name(parameter_name: str) -> str:
    return "id" if parameter_name in _RENAMED_PARAMETERS else parameter_name


def _simplify_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON `schema` of a parameter with one plain type: no null, union or title."""
    plain_schema = schema | schema.get("anyOf", [{}])[0]
    return {
        key: value
        for key, value in plain_schema.items()
        if key not in ("anyOf", "title") and value is not None
    }
