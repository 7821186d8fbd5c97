"""Compiles a parsed AQL expression to a function of a row, which maps variables to values."""

import ast
import operator

from lark import Tree

from tests.support.fake_arangodb.errors import ServerError
from tests.support.fake_arangodb.functions import FUNCTIONS
from tests.support.fake_arangodb.values import (
    are_equal,
    is_truthy,
    make_sort_key,
    normalize_number,
    to_number,
)

_ORDER_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC_OPERATORS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
_QUANTIFIERS = {"ALL": all, "ANY": any, "NONE": lambda results: not any(results)}
_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}
_ELEMENT_VARIABLE = "*"  # Holds the current element of an expansion.

ACCESSOR_RULES = ("attribute", "subscript")


def get_keyword(node):
    """Return the keyword or operator that `node` consists of, in upper case."""
    return " ".join(node.children[0].upper().split())


def unquote_name(token):
    """Return the identifier `token` without its backticks."""
    return token.strip("`")


class ExpressionCompiler:
    """Compiles the expressions of `query`, with a `_compile_RULE` method for each grammar rule."""

    def __init__(self, query):
        self._query = query

    def compile_expression(self, node):
        """Return a function that evaluates `node` for a row."""
        base = node
        while base.data in ACCESSOR_RULES:
            base = base.children[0]
        if base is not node and base.data == "expansion":
            return self._compile_expanded_accessors(node, base)
        return getattr(self, f"_compile_{node.data}")(*node.children)

    def _compile_expanded_accessors(self, node, expansion):
        """Compile `a[*].b.c`, in which the accessors after `expansion` apply to each element."""

        def substitute_element(subtree):
            if subtree is expansion:
                return Tree("element", [])
            target, accessor = subtree.children
            return Tree(subtree.data, [substitute_element(target), accessor])

        array = self.compile_expression(expansion)
        accessors = self.compile_expression(substitute_element(node))
        return lambda row: [accessors({**row, _ELEMENT_VARIABLE: value}) for value in array(row)]

    def _compile_element(self):
        return operator.itemgetter(_ELEMENT_VARIABLE)

    def _compile_expansion(self, array_node):
        array = self.compile_expression(array_node)
        return lambda row: value if type(value := array(row)) is list else []

    def _compile_number(self, token):
        value = int(token) if token.isdigit() else normalize_number(float(token))
        return lambda row: value

    def _compile_string(self, token):
        value = ast.literal_eval(token)
        return lambda row: value

    def _compile_constant(self, token):
        value = _CONSTANTS[token.upper()]
        return lambda row: value

    def _compile_bind_parameter(self, token):
        value = self._query.resolve_bind_parameter(token)
        return lambda row: value

    def _compile_variable(self, token):
        name = unquote_name(token)
        if name in self._query.variables:
            return operator.itemgetter(name)
        return self._compile_collection_name(Tree("variable", [token]))

    def _compile_collection_parameter(self, token):
        return self._compile_collection_name(Tree("collection_parameter", [token]))

    def _compile_collection_name(self, node):
        name = self._query.resolve_collection(node).name
        return lambda row: name

    def _compile_array(self, *item_nodes):
        items = [self.compile_expression(node) for node in item_nodes]
        return lambda row: [item(row) for item in items]

    def _compile_object(self, *member_nodes):
        members = [self.compile_expression(node) for node in member_nodes]
        return lambda row: {name(row): value(row) for name, value in members}

    def _compile_member(self, token, value_node):
        name = ast.literal_eval(token) if token.type == "STRING" else unquote_name(token)
        return (lambda row: name), self.compile_expression(value_node)

    def _compile_computed_member(self, name_node, value_node):
        return self.compile_expression(name_node), self.compile_expression(value_node)

    def _compile_shorthand_member(self, token):
        return self._compile_member(token, Tree("variable", [token]))

    def _compile_attribute(self, target_node, token):
        target = self.compile_expression(target_node)
        name = unquote_name(token)
        return lambda row: value.get(name) if type(value := target(row)) is dict else None

    def _compile_subscript(self, *nodes):
        target, subscript = map(self.compile_expression, nodes)

        def evaluate_subscript(row):
            container = target(row)
            key = subscript(row)
            if type(container) is dict and type(key) is str:
                return container.get(key)
            if type(container) is list and type(key) is int:
                return container[key] if -len(container) <= key < len(container) else None
            return None

        return evaluate_subscript

    def _compile_ternary(self, *nodes):
        condition, if_true, if_false = map(self.compile_expression, nodes)
        return lambda row: if_true(row) if is_truthy(condition(row)) else if_false(row)

    def _compile_disjunction(self, *nodes):
        left, right = map(self.compile_expression, nodes)
        return lambda row: value if is_truthy(value := left(row)) else right(row)

    def _compile_conjunction(self, *nodes):
        left, right = map(self.compile_expression, nodes)
        return lambda row: right(row) if is_truthy(value := left(row)) else value

    def _compile_negation(self, node):
        operand = self.compile_expression(node)
        return lambda row: not is_truthy(operand(row))

    def _compile_unary_minus(self, node):
        operand = self.compile_expression(node)
        return lambda row: -to_number(operand(row))

    def _compile_equality_test(self, left_node, quantifier, operator_node, right_node):
        left = self.compile_expression(left_node)
        right = self.compile_expression(right_node)
        is_negated = get_keyword(operator_node) == "!="
        if quantifier is None:
            return lambda row: are_equal(left(row), right(row)) != is_negated
        quantify = _QUANTIFIERS[quantifier.upper()]
        return lambda row: quantify(are_equal(item, right(row)) != is_negated for item in left(row))

    def _compile_membership_test(self, item_node, operator_node, array_node):
        item = self.compile_expression(item_node)
        array = self.compile_expression(array_node)
        is_negated = get_keyword(operator_node) == "NOT IN"

        def make_key_set(values):
            return set(map(make_sort_key, values)) if type(values) is list else ()

        if array_node.data == "bind_parameter":
            constant_keys = make_key_set(array({}))
            return lambda row: (make_sort_key(item(row)) in constant_keys) != is_negated
        return lambda row: (make_sort_key(item(row)) in make_key_set(array(row))) != is_negated

    def _compile_order_test(self, left_node, operator_node, right_node):
        left = self.compile_expression(left_node)
        right = self.compile_expression(right_node)
        compare = _ORDER_OPERATORS[get_keyword(operator_node)]
        return lambda row: compare(make_sort_key(left(row)), make_sort_key(right(row)))

    def _compile_range(self, *nodes):
        first, last = map(self.compile_expression, nodes)
        return lambda row: list(range(first(row), last(row) + 1))

    def _compile_arithmetic(self, left_node, operator_node, right_node):
        left = self.compile_expression(left_node)
        right = self.compile_expression(right_node)
        apply_operator = _ARITHMETIC_OPERATORS[get_keyword(operator_node)]

        def evaluate_arithmetic(row):
            try:
                return normalize_number(apply_operator(to_number(left(row)), to_number(right(row))))
            except ZeroDivisionError:
                self._query.add_warning(1562, "division by zero")
                return None

        return evaluate_arithmetic

    def _compile_subquery(self, node):
        run_pipeline = self._query.compile_pipeline(node)
        return lambda row: list(run_pipeline(row))

    def _compile_call(self, token, *argument_nodes):
        name = token.upper()
        function = FUNCTIONS.get(name) or self._query.server_functions.get(name)
        if function is None:
            raise ServerError(400, 1540, f"usage of unknown function '{name}()'")
        arguments = [self.compile_expression(node) for node in argument_nodes]

        def evaluate_call(row):
            values = [argument(row) for argument in arguments]
            try:
                return function(*values)
            except TypeError, ValueError, AttributeError, KeyError:
                self._query.add_warning(1541, f"invalid argument type in call to '{name}()'")
                return None

        return evaluate_call
