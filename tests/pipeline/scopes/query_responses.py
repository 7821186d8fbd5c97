"""A request for every query, and a form of the responses that is independent of generated ids."""

import json
from collections import defaultdict

import pytest

from athena_analytics.errors import NotInResultError
from tests.pipeline.scopes.population import WORDS

_TOPIC_ID_FIELDS = {"community_id", "parent", "other_id", "topic_path"}
_IGNORED_FIELDS = {"tenant", "user", "run_id", "finished_at", "updated_at"}
# Topics of equal size are ordered by id, so the order of these lists is not comparable.
_UNORDERED_FIELDS = {"children", "links", "events", "activity"}
# The responses of these queries depend on other scopes, previous runs or the order of topic ids.
_INCOMPARABLE_QUERIES = {"scopes", "overview", "changes", "history", "profile"}


def make_requests(entity_ids, topic_id):
    """Return the arguments and options of each query by name, for `entity_ids` and `topic_id`."""
    first_id, second_id = entity_ids[:2]
    return {
        "recall": ({"text": " ".join(WORDS)}, {"limit": 50}),
        "profile": ({}, {}),
        "find": ({"text": "speaker"}, {}),
        "entity": ({"entity_id": first_id}, {}),
        "batch": ({"ids": entity_ids[:8]}, {}),
        "neighbours": ({"id": first_id}, {"limit": 50}),
        "related": ({"ids": [first_id]}, {}),
        "path": ({"source": first_id, "target": second_id}, {}),
        "top": ({"stage": "pagerank"}, {}),
        "communities": ({}, {"limit": 100}),
        "community": ({"community_id": topic_id}, {}),
        "members": ({"community_id": topic_id}, {}),
        "bridges": ({}, {"limit": 50}),
        "changes": ({}, {}),
        "history": ({"id": topic_id}, {}),
        "duplicates": ({}, {"limit": 50}),
        "scopes": ({}, {}),
        "overview": ({}, {}),
    }


def collect_responses(result, owner):
    """Return the tables and responses of the scope `owner`, with topic ids replaced by members."""
    entities = result.table(**owner).to_pylist()
    members_by_topic = defaultdict(list)
    for entity in entities:
        for topic_id in entity["topic_path"]:
            members_by_topic[topic_id].append(entity["_id"])
    responses = {"entities": entities, "edges": result.table("edges", **owner).to_pylist()}
    requests = make_requests([entity["_id"] for entity in entities], entities[0]["community_id"])
    for name in requests.keys() - _INCOMPARABLE_QUERIES:
        arguments, options = requests[name]
        try:
            responses[name] = dict(getattr(result, name)(**arguments, **options, **owner))
        except NotInResultError as error:
            responses[name] = str(error)
    normalized = _normalize_value(responses, members_by_topic)
    normalized["communities"]["items"].sort(key=lambda topic: topic["community_id"])
    return normalized


def assert_equal_responses(actual, expected):
    """Assert that two results of `collect_responses` are equal, with a tolerance for floats."""
    for name, value in expected.items():
        assert actual[name] == _add_float_tolerance(value), name


def _normalize_value(value, members_by_topic, field=None):
    if isinstance(value, dict):
        return {
            name: _normalize_value(item, members_by_topic, name)
            for name, item in value.items()
            if name not in _IGNORED_FIELDS
        }
    if isinstance(value, list):
        items = [_normalize_value(item, members_by_topic, field) for item in value]
        if field in _UNORDERED_FIELDS:
            items.sort(key=lambda item: json.dumps(item["community_id"]))
        return items
    if field in _TOPIC_ID_FIELDS and value is not None:
        return " ".join(members_by_topic[value])
    return value


def _add_float_tolerance(value):
    if isinstance(value, dict):
        return {name: _add_float_tolerance(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_add_float_tolerance, value))
    return pytest.approx(value, rel=1e-4) if isinstance(value, float) else value
