"""Chooses the index for a FOR loop from the FILTERs that directly follow it.

An index supports `==`, and `IN` with a bind parameter. A persistent index supports any prefix of
its fields, unless it is sparse.
"""

import itertools

from tests.support.fake_arangodb.database import Collection
from tests.support.fake_arangodb.expressions import ACCESSOR_RULES, get_keyword
from tests.support.fake_arangodb.values import make_sort_key

_SYSTEM_INDEX_ATTRIBUTES = ("_key", "_id", "_from", "_to")


class IndexLookup:
    """Reads the documents of `collection` that may satisfy `filters` on the loop's `variable`.

    `attributes` are those that the chosen index looks up. If there are none, this is a full scan.
    """

    def __init__(self, collection: Collection, variable, filters, compile_expression):
        self._collection = collection
        conjuncts = (node for step in filters for node in _split_conjunction(step.children[0]))
        conditions = (_parse_condition(node, variable, compile_expression) for node in conjuncts)
        self._conditions = dict(filter(None, conditions))
        for attribute in _SYSTEM_INDEX_ATTRIBUTES:
            if attribute in self._conditions:
                self.attributes = [attribute]
                return
        usable_prefixes = [
            list(itertools.takewhile(self._conditions.__contains__, index["fields"]))
            for index in collection.indexes
            if not index.get("sparse")
        ]
        self.attributes = max(usable_prefixes, key=len, default=[])

    def find_documents(self, row):
        """Return the documents that the index yields for the variables in `row`."""
        collection = self._collection
        values = {name: self._conditions[name](row) for name in self.attributes}
        match self.attributes:
            case ["_from" | "_to" as name]:
                return [edge for id_ in values[name] for edge in collection.find_edges(name, id_)]
            case ["_id"]:
                return collection.find_by_keys(str(id_).partition("/")[2] for id_ in values["_id"])
            case ["_key"]:
                return collection.find_by_keys(values["_key"])
        documents = collection.list_documents()
        for name in self.attributes:
            accepted_keys = set(map(make_sort_key, values[name]))
            documents = [
                document
                for document in documents
                if make_sort_key(document.get(name)) in accepted_keys
            ]
        return documents


def _split_conjunction(node):
    if node.data != "conjunction":
        return [node]
    return [conjunct for operand in node.children for conjunct in _split_conjunction(operand)]


def _parse_condition(node, variable, compile_expression):
    """Return an attribute of `variable` and a function from a row to its accepted values.

    The result is None if no index supports the condition `node`.
    """
    if node.data not in ("membership_test", "equality_test"):
        return None
    left, *quantifier, operator_node, right = node.children
    if left.data not in ACCESSOR_RULES or left.children[0].children != [variable]:
        return None
    if any(quantifier) or variable in right.scan_values(bool):
        return None
    attribute = left.children[1]
    if left.data == "subscript":
        if attribute.data != "bind_parameter":
            return None
        attribute = compile_expression(attribute)({})
    get_value = compile_expression(right)
    operator = get_keyword(operator_node)
    if operator == "==":
        return str(attribute), lambda row: [get_value(row)]
    if operator == "IN" and right.data == "bind_parameter":
        return str(attribute), get_value
    return None
