#!/usr/bin/env python3
"""Load the demo graph into the ArangoDB at ARANGODB_URL, which must not have its collections."""

import json
import sys
import tempfile
from pathlib import Path

from athena_analytics.errors import AnalyticsError, ErrorCode, UsageError
from athena_analytics.settings.arango import ArangoSettings
from athena_analytics.sources.arangodb.client import Client, build_api_path
from athena_analytics.sources.demo.users import write_demo_graph
from athena_analytics.stores.arangodb.documents import DocumentWriter

DOCUMENT_COLLECTION_TYPE = 2
EDGE_COLLECTION_TYPE = 3


def load_collections(client: Client, directory: Path) -> None:
    """Create a collection from each JSON Lines file in `directory`, unless one of them exists."""
    files = {file.stem: file for file in sorted(directory.glob("*.jsonl"))}
    collections = client.send_with_retries("list collections", "get", build_api_path("collection"))[
        "result"
    ]
    if existing_names := sorted(files.keys() & {collection["name"] for collection in collections}):
        raise AnalyticsError(
            f"The database already has {', '.join(existing_names)}; use an empty one.",
            code=ErrorCode.CONFLICT,
        )
    for name, file in files.items():
        documents = [json.loads(line) for line in file.read_bytes().splitlines()]
        has_edges = any("_from" in document for document in documents)
        collection_type = EDGE_COLLECTION_TYPE if has_edges else DOCUMENT_COLLECTION_TYPE
        client.send_without_retries(
            f"create {name}",
            "post",
            build_api_path("collection"),
            {"name": name, "type": collection_type},
        )
        DocumentWriter(client).put_documents(
            name, [{"_key": str(index), **document} for index, document in enumerate(documents)]
        )
        print(f"{name}: {len(documents)} documents")


def main() -> None:
    try:
        settings = ArangoSettings.from_environment()
        if settings.url is None:
            raise UsageError("Set ARANGODB_URL.", code=ErrorCode.INVALID_SETTING)
        with tempfile.TemporaryDirectory() as directory:
            load_collections(Client(settings), write_demo_graph(Path(directory)))
    except AnalyticsError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
