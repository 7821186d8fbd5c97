"""The parser of vertex filters such as `level >= 2 && name != "test"`.

The catalogue validates filters with this module, so it must not import numba, NumPy or Arrow.
"""

import json
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

lazy from lark import Lark, UnexpectedInput

_MAX_DEPTH = 50
_GRAMMAR = r"""
    ?any: all ("||" all)*
    ?all: term ("&&" term)*
    ?term: "!" term -> none
         | "(" any ")"
         | NAME OPERATOR (NUMBER | STRING | BOOLEAN) -> comparison

    NAME: /[^\W\d][\w.-]*/ | /`[^`]+`/
    OPERATOR: "==" | "!=" | "<=" | ">=" | "<" | ">"
    STRING: /"(\\.|[^"\\])*"/ | /'[^']*'/ | /“[^”]*”/
    BOOLEAN: "true" | "false"

    %import common.SIGNED_NUMBER -> NUMBER
    %ignore /\s+/
"""


@dataclass(frozen=True)
class Comparison:
    """A comparison of a vertex `attribute` with `value`. True and false are the numbers 1 and 0."""

    attribute: str
    operator: str
    value: float | str


@dataclass(frozen=True)
class BooleanExpression:
    """An expression that is true if any, all or none of `operands` are, as `quantifier` selects."""

    quantifier: Literal["any", "all", "none"]
    operands: tuple[Filter, ...]


type Filter = Comparison | BooleanExpression


def parse_filter(expression: str) -> Filter:
    """Return the syntax tree of `expression`.

    Raises:
        ValueError: `expression` is not a valid filter. A syntax error names its column.
    """
    try:
        return _convert_parse_tree(_build_parser().parse(expression), depth=0)
    except UnexpectedInput as error:
        if getattr(error, "token", None) == "":
            reason = "unexpected end of the filter"
        else:
            reason = f"syntax error at column {error.column}"
        raise ValueError(f'{reason}; a valid example is level >= 2 && name != "x"') from None


def list_filter_attributes(expression: str) -> tuple[str, ...]:
    """Return the sorted, distinct names of the attributes that the filter `expression` reads."""
    pending_nodes = [parse_filter(expression)]
    names = set()
    while pending_nodes:
        node = pending_nodes.pop()
        if isinstance(node, Comparison):
            names.add(node.attribute)
        else:
            pending_nodes.extend(node.operands)
    return tuple(sorted(names))


@cache
def _build_parser() -> Lark:
    return Lark(_GRAMMAR, start="any", parser="lalr")


def _convert_parse_tree(tree: Any, depth: int) -> Filter:
    """Convert Lark's `tree`, which is nested `depth` levels deep, to a filter."""
    if depth > _MAX_DEPTH:
        raise ValueError(f"the filter exceeds the maximum nesting depth of {_MAX_DEPTH}")
    if tree.data != "comparison":
        operands = tuple(_convert_parse_tree(child, depth + 1) for child in tree.children)
        return BooleanExpression(tree.data, operands)
    name, operator, literal = tree.children
    if literal.type != "NUMBER" and operator not in ("==", "!="):
        raise ValueError(
            f"the operator {operator} requires a number; other values support == and !="
        )
    return Comparison(name.strip("`"), str(operator), _parse_literal(literal))


def _parse_literal(token: Any) -> float | str:
    """Return the value of `token`. Only a double-quoted string has escape sequences."""
    if token.type == "STRING":
        return str(json.loads(token, strict=False) if token[0] == '"' else token[1:-1])
    if token.type == "BOOLEAN":
        return float(token == "true")
    return float(token)
