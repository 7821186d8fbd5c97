"""Parses an AQL query, rejects what a real server would reject, and evaluates it lazily."""

import functools
import itertools
import math
import time

from lark import Lark, LarkError

from tests.support.fake_arangodb.errors import ServerError, make_injected_error
from tests.support.fake_arangodb.expressions import ExpressionCompiler, get_keyword, unquote_name
from tests.support.fake_arangodb.functions import FUNCTIONS
from tests.support.fake_arangodb.indexes import IndexLookup
from tests.support.fake_arangodb.transactions import DEFAULT_LOCK_TIMEOUT_SECONDS, Transaction
from tests.support.fake_arangodb.traversal import Traversal
from tests.support.fake_arangodb.values import is_truthy, make_sort_key, remove_duplicates

_MIN_MEMORY_BYTES = 32_768  # A server accounts for a query's memory in steps of this size.
_SORT_BYTES_PER_ROW = 16
_MAX_WARNINGS = 10


class Query:
    """The compiled query in the request body `body`, which `user` runs on `server`.

    A row maps variables to values. Each statement is compiled, by its `_compile_RULE` method, to a
    step that maps one iterator of rows to another. `get_injected_error_number` returns the error
    with which the write of a document must fail, if any.
    """

    def __init__(self, server, user, body, get_injected_error_number=lambda document: None):
        if not body or not body.get("query"):
            raise ServerError(400, 1502, "query is empty")
        self.server = server
        self.database = server.database
        self.user = user
        self.options = body.get("options", {})
        self.variables = set()  # Those in scope at the statement that is being compiled.
        self.warnings = []
        self.access_modes = {}  # "read" or "write", by collection name.
        self.stats = {"writesExecuted": 0, "writesIgnored": 0, "scannedFull": 0, "scannedIndex": 0}
        self.server_functions = {
            "DATE_NOW": lambda: int(server.get_time() * 1000),
            "DOCUMENT": self._look_up_document,
            "SHARD_ID": lambda name, document: self.database[name].get_shard(document),
            "SLEEP": time.sleep,
        }
        if server.pregel.is_supported:
            self.server_functions["PREGEL_RESULT"] = server.pregel.get_result
        self.compile_expression = ExpressionCompiler(self).compile_expression
        self._start_time = server.get_time()
        self._get_injected_error_number = get_injected_error_number
        self._written_collection = None
        self._is_exclusive = False
        self._memory_limit_bytes = body.get("memoryLimit") or math.inf
        self._shard_ids = self.options.get("shardIds")
        self._bind_vars = body.get("bindVars", {})
        self._unused_bind_vars = set(self._bind_vars)

        with_clause, statements = _parse_query(body["query"]).children
        if with_clause:
            for node in with_clause.children:
                self.resolve_collection(node)
        self._run_pipeline = self.compile_pipeline(statements)
        if self._unused_bind_vars:
            name = min(self._unused_bind_vars)
            raise ServerError(400, 1552, f"bind parameter '{name}' was not declared")

    @property
    def is_modification(self):
        """Whether the query writes to a collection."""
        return "write" in self.access_modes.values()

    def check_access(self):
        """Raise `ServerError` unless the user may access every collection as the query does."""
        for name, mode in self.access_modes.items():
            self.user.require_access(name, "rw" if mode == "write" else "ro")

    def iterate_results(self):
        """Return an iterator that evaluates the query and yields its results."""
        self.check_access()
        self._check_memory(_MIN_MEMORY_BYTES)
        if self.is_modification:
            return self._run_in_transaction()
        return self._enforce_max_runtime(self._run_pipeline({}))

    def resolve_bind_parameter(self, token):
        """Return the value of the bind parameter `token`, and mark it as used."""
        name = token.removeprefix("@")
        if name not in self._bind_vars:
            raise ServerError(400, 1551, f"no value specified for declared bind parameter '{name}'")
        self._unused_bind_vars.discard(name)
        return self._bind_vars[name]

    def resolve_collection(self, node):
        """Return the collection that `node` names, and record that the query reads it."""
        token = node.children[0]
        if node.data == "collection_parameter":
            name = self.resolve_bind_parameter(token)
        else:
            name = unquote_name(token)
        if self.access_modes.setdefault(name, "read") == "write":
            raise ServerError(400, 1579, "access after data-modification")
        return self.database[name]

    def declare_variable(self, token):
        """Add the variable `token` to the current scope, and return its name."""
        name = unquote_name(token)
        if name in self.variables:
            raise ServerError(400, 1511, f"variable '{name}' is assigned multiple times")
        self.variables.add(name)
        return name

    def add_warning(self, error_number, message):
        """Record a warning, or raise it as `ServerError` if `failOnWarning` is in effect."""
        if self.options.get("failOnWarning", self.server.fail_on_warning):
            raise ServerError(400, error_number, message)
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append({"code": error_number, "message": message})

    def compile_pipeline(self, node):
        """Return a function from an outer row to the results of the query or subquery `node`."""
        outer_variables = set(self.variables)
        variables_before_loops = None
        steps = []
        for index, statement in enumerate(node.children):
            if variables_before_loops is None and statement.data != "let":
                variables_before_loops = set(self.variables)
            arguments = list(statement.children)
            if statement.data == "loop":
                following = node.children[index + 1 :]
                filters = itertools.takewhile(lambda other: other.data == "filter", following)
                arguments.append(list(filters))
            elif statement.data == "collect":
                arguments.append(variables_before_loops)
            steps.append(getattr(self, f"_compile_{statement.data}")(*arguments))
        self.variables = outer_variables
        has_return = node.children[-1].data == "return"

        def run_pipeline(row):
            rows = iter([row])
            for step in steps:
                rows = step(rows)
            # Without RETURN, the rows are still consumed, for the sake of their writes.
            return rows if has_return else filter(lambda _: False, rows)

        return run_pipeline

    def _run_in_transaction(self):
        """Yield the results. A streaming query holds its lock until they are exhausted."""
        timeout_seconds = self.options.get("lockTimeout", DEFAULT_LOCK_TIMEOUT_SECONDS)
        self._transaction = Transaction(
            self.server,
            self._written_collection,
            self._is_exclusive,
            timeout_seconds,
            self._shard_ids,
        )
        with self._transaction:
            yield from self._enforce_max_runtime(self._run_pipeline({}))

    def _enforce_max_runtime(self, rows):
        """Yield `rows`. `maxRuntime` includes any wait for a lock (ArangoDB's `Query::killed`)."""
        for row in rows:
            self._check_runtime()
            yield row
        self._check_runtime()

    def _check_runtime(self):
        elapsed_seconds = self.server.get_time() - self._start_time
        self.stats["executionTime"] = elapsed_seconds
        if elapsed_seconds > (self.options.get("maxRuntime") or math.inf):
            raise ServerError(410, 1500, "query killed")

    def _check_memory(self, required_bytes):
        if required_bytes > self._memory_limit_bytes:
            raise ServerError(500, 32, "query would use more memory than allowed")

    def _compile_loop(self, names, source, _options, filters):
        is_collection = source.data == "collection_parameter" or (
            source.data == "variable" and unquote_name(source.children[0]) not in self.variables
        )
        if is_collection:
            collection = self.resolve_collection(source)
            get_items = self._compile_scan(collection, names.children[0], filters)
        else:
            get_items = self.compile_expression(source)
        name = self.declare_variable(*names.children)

        def run_loop(rows):
            for row in rows:
                items = get_items(row)
                if type(items) is not list:
                    message = "collection or array expected as operand to FOR loop"
                    raise ServerError(400, 1563, message)
                for item in items:
                    yield {**row, name: item}

        return run_loop

    def _compile_scan(self, collection, variable, filters):
        lookup = IndexLookup(collection, variable, filters, self.compile_expression)

        def scan_collection(row):
            documents = lookup.find_documents(row)
            if self._shard_ids:
                documents = [
                    document
                    for document in documents
                    if collection.get_shard(document) in self._shard_ids
                ]
            self.stats["scannedIndex" if lookup.attributes else "scannedFull"] += len(documents)
            return documents

        return scan_collection

    def _compile_traversal(self, *nodes):
        return Traversal(self, *nodes)

    def _compile_filter(self, node):
        condition = self.compile_expression(node)
        return lambda rows: (row for row in rows if is_truthy(condition(row)))

    def _compile_let(self, token, node):
        get_value = self.compile_expression(node)
        name = self.declare_variable(token)
        return lambda rows: ({**row, name: get_value(row)} for row in rows)

    def _compile_sort(self, *key_nodes):
        criteria = []
        for node in reversed(key_nodes):  # Stable sorts, from the least significant key.
            expression, order = node.children
            is_descending = order is not None and get_keyword(order) == "DESC"
            criteria.append((self.compile_expression(expression), is_descending))

        def sort_rows(rows):
            rows = list(rows)
            self._check_memory(_SORT_BYTES_PER_ROW * len(rows))
            for get_key, is_descending in criteria:
                rows.sort(
                    key=lambda row, get_key=get_key: make_sort_key(get_key(row)),
                    reverse=is_descending,
                )
            return iter(rows)

        return sort_rows

    def _compile_limit(self, offset_node, count_node):
        offset = self.compile_expression(offset_node)({}) if offset_node else 0
        count = self.compile_expression(count_node)({})
        if min(offset, count) < 0:
            raise ServerError(400, 1504, "LIMIT value is not a number or out of range")
        return lambda rows: itertools.islice(rows, offset, offset + count)

    def _compile_collect(
        self, groups, aggregates, into, _count_keyword, count_token, _options, retained_variables
    ):
        """Compile COLLECT, which removes all variables but `retained_variables` from the scope."""
        key_assignments = [
            (token, self.compile_expression(node)) for token, node in _list_assignments(groups)
        ]
        aggregate_assignments = [
            (token, list, self.compile_expression(node)) for token, node in _list_assignments(into)
        ]
        for token, call in _list_assignments(aggregates):
            function_name, argument = call.children
            function = FUNCTIONS[function_name.upper()]
            aggregate_assignments.append((token, function, self.compile_expression(argument)))
        if count_token:
            aggregate_assignments.append((count_token, len, lambda row: None))
        self.variables = set(retained_variables)
        key_getters = {self.declare_variable(token): get_key for token, get_key in key_assignments}
        aggregators = {
            self.declare_variable(token): (function, get_value)
            for token, function, get_value in aggregate_assignments
        }

        def group_rows(rows):
            # Without group keys there is exactly one group, even if there are no rows.
            rows_by_key = {} if key_getters else {make_sort_key([]): []}
            for row in rows:
                key = make_sort_key([get_key(row) for get_key in key_getters.values()])
                rows_by_key.setdefault(key, []).append(row)
            for _, members in sorted(rows_by_key.items()):
                first_row = members[0] if members else {}
                keys = {name: get_key(first_row) for name, get_key in key_getters.items()}
                aggregated_values = {
                    name: function(list(map(get_value, members)))
                    for name, (function, get_value) in aggregators.items()
                }
                yield first_row | keys | aggregated_values

        return group_rows

    def _compile_return(self, distinct, node):
        get_value = self.compile_expression(node)
        if distinct is None:
            return lambda rows: map(get_value, rows)
        return lambda rows: iter(remove_duplicates(map(get_value, rows)))

    def _compile_write(self, operation_node, *nodes):
        *operand_nodes, target, options_node = nodes
        operand_nodes = [node for node in operand_nodes if node is not None]
        if target is None:
            if operand_nodes[-1].data != "membership_test":
                raise ServerError(400, 1501, "syntax error: a write needs IN and a collection")
            operand_nodes[-1], _, target = operand_nodes[-1].children
        operands = list(map(self.compile_expression, operand_nodes))
        collection = self._resolve_written_collection(target)
        options = {}
        if options_node:
            self._is_exclusive = _has_literal_exclusive(options_node.children[0])
            options = self.compile_expression(options_node.children[0])({})
        apply_operation = getattr(collection, get_keyword(operation_node).lower())
        self.variables |= {"NEW", "OLD"}

        def write_rows(rows):
            for row in list(rows):
                selector, *changes = (operand(row) for operand in operands)
                document = {"_key": selector} if type(selector) is str else selector
                if changes:
                    document = {**changes[0], "_key": document["_key"]}
                try:
                    if error_number := self._get_injected_error_number(document):
                        raise make_injected_error(error_number)
                    operation = functools.partial(apply_operation, document)
                    old, new = self._transaction.write_document(document.get("_key"), operation)
                except ServerError:
                    if not options.get("ignoreErrors"):
                        raise
                    self.stats["writesIgnored"] += 1
                    continue
                self.stats["writesExecuted"] += 1
                yield {**row, "OLD": old, "NEW": new}

        return write_rows

    def _compile_upsert(self, search_node, insert_node, update_node, target):
        """Compile UPSERT, which may search only by `_key`."""
        collection = self._resolve_written_collection(target)
        self.variables.add("OLD")
        get_search = self.compile_expression(search_node)
        get_document = self.compile_expression(insert_node)
        get_patch = self.compile_expression(update_node)

        def upsert_document(row, key):
            if old := collection.documents.get(key):
                return collection.update(get_patch({**row, "OLD": old}) | {"_key": key})
            return collection.insert(get_document(row))

        def upsert_rows(rows):
            for row in rows:
                key = get_search(row)["_key"]
                self._transaction.write_document(key, functools.partial(upsert_document, row, key))
                yield row

        return upsert_rows

    def _resolve_written_collection(self, node):
        collection = self.resolve_collection(node)
        self.access_modes[collection.name] = "write"
        self._written_collection = collection
        return collection

    def _look_up_document(self, *arguments):
        """Implement the AQL function `DOCUMENT([collection,] selector)`."""
        *default_collection, selector = arguments
        if type(selector) is list:
            documents = (self._look_up_document(*default_collection, item) for item in selector)
            return list(filter(None, documents))
        name, key = selector.split("/") if "/" in selector else (*default_collection, selector)
        self.user.require_access(name, "ro")
        collection = self.database.collections.get(name)
        return collection.documents.get(key) if collection else None


@functools.cache
def _load_parser():
    return Lark.open("aql.lark", rel_to=__file__, parser="lalr", lexer="basic")


@functools.cache
def _parse_query(text):
    try:
        return _load_parser().parse(text)
    except LarkError as error:
        raise ServerError(400, 1501, f"syntax error: {str(error).splitlines()[0]}") from None


def _list_assignments(node):
    """Return the variable and the expression of each assignment in `node`, which may be None."""
    return list(itertools.batched(node.children, 2, strict=True)) if node else []


def _has_literal_exclusive(options_object):
    """Return whether `options_object` has `exclusive: true`.

    A server reads this option before it substitutes the bind parameters.
    """
    return any(
        name == "exclusive" and value.data == "constant" and get_keyword(value) == "TRUE"
        for name, value in (member.children for member in options_object.children)
    )
