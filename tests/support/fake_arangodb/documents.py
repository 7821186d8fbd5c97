"""The document endpoints. A bulk request gets status 202 even if all of its items fail."""

from functools import partial

from tests.support.fake_arangodb.database import get_document_header
from tests.support.fake_arangodb.errors import ServerError, make_injected_error
from tests.support.fake_arangodb.transactions import Transaction


def read_document(server, request, collection_name, key):
    """Return the status and the document `key` of `collection_name`."""
    request.user.require_access(collection_name, "ro")
    return 200, server.database[collection_name].get(key)


def write_documents(server, request, collection_name, key=None):
    """Apply the method of `request` to the document `key`, or to the documents in its body."""
    collection = server.database[collection_name]
    if request.get_flag("onlyget"):
        request.user.require_access(collection_name, "ro")
        return 200, [_process_item(collection.get, item) for item in request.body]
    request.user.require_access(collection_name, "rw")
    with Transaction(server, collection) as transaction:
        write_document = partial(_write_document, transaction, collection, request)
        if key is None and type(request.body) is list:
            return 202, [_process_item(write_document, item) for item in request.body]
        document = request.body or {}
        if key is not None:
            document = {**document, "_key": key}
        if revision := request.headers.get("if-match"):
            document["_rev"] = revision.strip('"')
        return 202, write_document(document)


def _process_item(function, item):
    """Return `function(item)`, or the error object if that raises `ServerError`."""
    try:
        return function(item)
    except ServerError as error:
        return error.item


def _write_document(transaction, collection, request, document):
    if error_number := request.get_injected_error_number(document):
        raise make_injected_error(error_number)
    check_revision = "if-match" in request.headers or not request.get_flag("ignoreRevs", True)
    if request.method == "POST":
        default_mode = "replace" if request.get_flag("overwrite") else "conflict"
        overwrite_mode = request.params.get("overwriteMode", default_mode)
        operation = partial(collection.insert, document, overwrite_mode)
    elif request.method == "PATCH":
        keep_null = request.get_flag("keepNull", True)
        merge_objects = request.get_flag("mergeObjects", True)
        operation = partial(collection.update, document, check_revision, keep_null, merge_objects)
    elif request.method == "PUT":
        operation = partial(collection.replace, document, check_revision)
    else:
        operation = partial(collection.remove, document, check_revision)
    key = document.get("_key") if type(document) is dict else document
    old, new = transaction.write_document(key, operation)
    response = get_document_header(new or old)
    if old and new:
        response["_oldRev"] = old["_rev"]
    if request.get_flag("returnNew"):
        response["new"] = new
    return response
