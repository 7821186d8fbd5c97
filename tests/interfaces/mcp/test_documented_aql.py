"""The AQL example in docs/agents.md, executed on the fake ArangoDB server."""

import re

from athena_analytics import open_result
from tests.conftest import ROOT
from tests.support.arangodb import run_job, serve_sample_graph
from tests.support.fake_arangodb import User
from tests.support.fake_arangodb.query import Query


def test_documented_aql_returns_same_topic_label_as_recall(tmp_path, monkeypatch):
    page = (ROOT / "docs/agents.md").read_text("utf-8")
    [aql] = re.findall(r"```aql\n(.*?)```", page, re.DOTALL)
    with serve_sample_graph(tmp_path, monkeypatch, "3.12") as fake_server:
        run_job()
        rows = list(Query(fake_server, User(), {"query": aql}).iterate_results())
        facts = open_result().recall(rows[0]["name"])["items"]
    endpoints = [fact[role] for fact in facts for role in ("source", "target")]
    assert rows[0] in [{"name": entity["name"], "topic": entity["label"]} for entity in endpoints]
