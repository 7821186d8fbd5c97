"""Compares the fake server with responses recorded for the examples in ArangoDB's manual.

The recordings lack the server's state before each example, so that is inferred from the responses.
"""

import json
import re

import pytest
import requests

from athena_analytics.sources.arangodb import errors
from tests.support.arangodb_recordings import find_differences, load_recording
from tests.support.fake_arangodb import FakeArangoDB, User
from tests.support.fake_arangodb.functions import FUNCTIONS
from tests.support.fake_arangodb.query import Query
from tests.support.fake_arangodb.values import make_sort_key

# Examples of APIs that the job never uses, and that the fake server therefore lacks.
UNSUPPORTED_EXAMPLE_PATTERN = re.compile(
    "Transaction|Import|Edges|RestQuery|GharialList|Statistics|StatusAll|Revision|Truncate"
    "|DatabaseGet|DocumentHead|IfNoneMatch|MissingCursorIdentifier"
)
# Examples for which the fake server returns every attribute. For the others it returns a subset.
COMPLETE_EXAMPLE_PATTERN = re.compile("RestCursor|RestDocument|Permission|Gharial")
PREGEL_JOB_BODY = json.dumps({"algorithm": "wcc", "graphName": "connectedComponentsGraph"})


def send_request(server, method, path, content, headers=None):
    return requests.request(
        method, server.url + path, data=content, headers=headers, auth=("root", "")
    )


def prepare_server(server, example):
    """Create the state that `example` needs, and return the fake id for each recorded id."""
    name = example["name"]
    request = example["exchanges"][0]["request"]
    response = example["exchanges"][0]["response"]
    database = server.database
    fake_ids = {}
    server.users = {"root": User(), "anotherAdmin@secapp": User()}
    if f"'errorNum': {errors.COLLECTION_NOT_FOUND}" not in str(response):
        for collection in ("products", "products1", "sessions"):
            database.create_collection(collection)
    if re.search("Cursor(?!Delete(Query|Ignore))|CursorDelete$", name) and database.collections:
        for index in range(2 if "Single" in name else 5):
            database["products"].insert({"_key": f"p{index}"})
    if "Document" in name and not re.search("Unknown|Post", name):
        body = request.get("body")
        selectors = body if isinstance(body, list) else [request["path"].split("?")[0]]
        attributes = response["body"] if request["method"] == "GET" else {}
        for selector in selectors:
            key = selector["_key"] if isinstance(selector, dict) else selector.split("/")[-1]
            _, document = database["products"].insert({**attributes, "_key": key})
            if "RevMulti" in name:
                fake_ids[selector["_rev"]] = document["_rev"]
    database.create_graph("connectedComponentsGraph", [])
    if "GetGraph" in name:
        database.create_graph("myGraph", [{"collection": "e", "from": ["a"], "to": ["b"]}])
    if job_match := re.search(r"control_pregel/(\d+)", request["path"]):
        server.pregel.state_sequence = ["done"]
        start_response = send_request(server, "POST", "/_api/control_pregel", PREGEL_JOB_BODY)
        fake_ids[job_match[1]] = start_response.json()
    return fake_ids


def replay_example(server, example):
    """Send the requests of `example` to `server`, and yield each difference in the responses."""
    fake_ids = prepare_server(server, example)
    must_be_complete = bool(COMPLETE_EXAMPLE_PATTERN.search(example["name"]))
    cursor_id = None
    for exchange in example["exchanges"]:
        request = exchange["request"]
        expected = exchange["response"]
        path = request["path"]
        body = request.get("body", request.get("body_text"))
        content = body if isinstance(body, str | None) else json.dumps(body)
        for recorded_id, fake_id in fake_ids.items():
            path = path.replace(recorded_id, fake_id)
            content = content and content.replace(recorded_id, fake_id)
        if cursor_id:
            path = re.sub(r"(?<=cursor/)\d+", cursor_id, path)
        actual = send_request(server, request["method"], path, content, request.get("headers"))
        if path == "/_api/cursor":
            cursor_id = actual.json().get("id")
        if expected is None:
            continue
        # Whether a write returns 200, 201 or 202 depends on the collection's waitForSync.
        is_write = "/document/" in path and request["method"] != "GET"
        is_successful_write = is_write and expected["status"] < 300 and actual.ok
        if actual.status_code != expected["status"] and not is_successful_write:
            yield f"status is {actual.status_code}, expected {expected['status']}"
        elif "body" in expected:
            yield from find_differences(actual.json(), expected["body"], must_be_complete)


def copy_request_bodies(examples, donor_examples):
    """Add to the requests in `examples` the bodies from `donor_examples` of the same names."""
    exchanges_by_name = {example["name"]: example["exchanges"] for example in donor_examples}
    for example in examples:
        donor_exchanges = exchanges_by_name[example["name"]]
        for exchange, donor in zip(example["exchanges"], donor_exchanges, strict=True):
            body_fields = {
                name: value for name, value in donor["request"].items() if name.startswith("body")
            }
            exchange["request"] = body_fields | exchange["request"]


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12"])
def test_fake_server_responses_have_recorded_structure(version):
    examples = [
        example
        for example in load_recording(f"http-{version}")
        if not UNSUPPORTED_EXAMPLE_PATTERN.search(example["name"])
    ]
    if version == "3.10":  # These recordings lack the request bodies.
        copy_request_bodies(examples, load_recording("http-3.11"))
    differences = []
    for example in examples:
        with FakeArangoDB(version) as server:
            differences += [f"{example['name']}: {d}" for d in replay_example(server, example)]
    assert differences == []
    assert len(examples) >= 55


def test_fake_server_query_results_match_recordings():
    checked_count = 0
    with FakeArangoDB() as server:
        definition = {"collection": "edges", "from": ["circles"], "to": ["circles"]}
        server.database.create_graph("traversalGraph", [definition])
        for name, documents in load_recording("dataset-traversalGraph").items():
            for document in documents:
                server.database[name].insert(document)
        for example in load_recording("aql-3.12"):
            function_names = set(re.findall(r"([A-Z_]+)\(", example["query"]))
            if function_names <= FUNCTIONS.keys():
                actual = sorted(Query(server, User(), example).iterate_results(), key=make_sort_key)
                assert actual == sorted(example["result"], key=make_sort_key), example
                checked_count += 1
    assert checked_count >= 75


def test_error_number_constants_match_server_error_list():
    name_by_number = {error["code"]: error["name"] for error in load_recording("errors-3.12")}
    expected = {
        errors.BAD_PARAMETER: "BAD_PARAMETER",
        errors.FORBIDDEN: "FORBIDDEN",
        errors.RESOURCE_LIMIT: "RESOURCE_LIMIT",
        errors.CONFLICT: "ARANGO_CONFLICT",
        errors.DOCUMENT_NOT_FOUND: "ARANGO_DOCUMENT_NOT_FOUND",
        errors.COLLECTION_NOT_FOUND: "ARANGO_DATA_SOURCE_NOT_FOUND",
        errors.DUPLICATE_NAME: "ARANGO_DUPLICATE_NAME",
        errors.DUPLICATE_KEY: "ARANGO_UNIQUE_CONSTRAINT_VIOLATED",
        errors.DATABASE_NOT_FOUND: "ARANGO_DATABASE_NOT_FOUND",
        errors.QUERY_KILLED: "QUERY_KILLED",
        errors.COLLECTION_NOT_IN_WITH: "QUERY_COLLECTION_LOCK_FAILED",
        errors.CURSOR_NOT_FOUND: "CURSOR_NOT_FOUND",
        errors.GRAPH_NOT_FOUND: "GRAPH_NOT_FOUND",
    }
    actual = {number: name_by_number[number].removeprefix("ERROR_") for number in expected}
    assert actual == expected
