"""The `kout_all` stage and its vertex filters."""

import json

import networkx as nx
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.algorithms.support import work_limit
from athena_analytics.errors import ErrorCode, UsageError
from tests.algorithms.cases import GraphCase, draw_case
from tests.algorithms.stages import DIRECTIONS, compute_list, run_stage
from tests.support.common import make_graph

DOCUMENTS = {
    "a": {"level": 1, "kind": "test", "open": True, "等级": 1},
    "b": {"level": 2.5, "kind": 'say "hi"', "open": False, "odd name": 4},
    "c": {"level": "3", "kind": "live"},
    "d": {"level": "high", "kind": 7},
    "e": {"level": None},
}


def compute_expected_counts(case, k, direction, is_match):
    """Count with NetworkX the vertices at distance `k` for which `is_match` is true."""
    nx_graph = case.to_digraph(direction)
    return [sum(is_match[u] for u in nx.descendants_at_distance(nx_graph, v, k)) for v in nx_graph]


def find_matching_keys(expression):
    """Return the concatenated keys of the `DOCUMENTS` that match the filter `expression`.

    Each document gets one predecessor, whose count at distance 1 shows whether it matches.
    """
    edges = [(f"Outside/{key}", f"Tools/{key}") for key in DOCUMENTS]
    documents = [{}] * len(DOCUMENTS) + list(DOCUMENTS.values())
    attributes = {}
    for name in set().union(*documents):
        values = [
            json.dumps(document[name]) if name in document else None for document in documents
        ]
        attributes[name] = pa.array(values, pa.json_())
    counts = compute_list(
        "kout_all", make_graph(edges, attributes=attributes), k=1, filter=expression
    )
    return "".join(key for key, count in zip(DOCUMENTS, counts, strict=False) if count)


@given(draw_case(), st.integers(1, 4), DIRECTIONS)
def test_counts_match_networkx(case, k, direction):
    expected = compute_expected_counts(case, k, direction, [True] * case.vertex_count)
    assert compute_list("kout_all", case.to_graph(), k=k, direction=direction) == expected


@pytest.mark.parametrize("k", [1, 2, 3])
@pytest.mark.parametrize("direction", ["out", "both"])
def test_counts_with_binary_searched_hub_match_networkx(k, direction):
    case = GraphCase.from_networkx(nx.gnm_random_graph(300, 200, seed=k, directed=True))
    hub = 150
    case.edges += [(v, hub, 1) for v in range(0, 300, 2)]
    case.edges += [(hub, v, 1) for v in range(300) if v % 7]
    levels = [v % 3 for v in range(300)]
    expected = compute_expected_counts(case, k, direction, [level > 0 for level in levels])
    graph = case.to_graph(level=levels)
    assert compute_list("kout_all", graph, k=k, direction=direction, filter="level>0") == expected


@pytest.mark.parametrize(
    ("expression", "expected_keys"),
    [
        ("level==1", "a"),
        ("level != 1", "bc"),
        ("level>=2.5", "bc"),
        ("level>2.5", "c"),
        ("level<=25e-1", "ab"),
        ("level<-1", ""),
        ('kind=="test"', "a"),
        ("kind=='test'", "a"),
        ("kind==“test”", "a"),
        ('kind!="test"', "bcd"),
        (r'kind=="say \"hi\""', "b"),
        ('level=="high"', "d"),
        ("open==true", "a"),
        ("open==false", "b"),
        ("等级==1", "a"),
        ("`odd name`==4", "b"),
        ('_key=="e" || _id=="Tools/d"', "de"),
        ('level==1 || level>2 && kind=="live"', "ac"),
        ('(level==1 || level>2) && kind=="live"', "c"),
        ("!(level==1)", "bcde"),
    ],
)
def test_filter_selects_matching_vertices(expression, expected_keys):
    assert find_matching_keys(expression) == expected_keys


@pytest.mark.parametrize(
    ("expression", "expected_keyword"),
    [
        ("level=1", "column 6"),
        ("level==", "end"),
        ("(level==1", "end"),
        ("level==high", "column 8"),
        ('kind<"test"', "number"),
        ("__import__('os').getpid()==1", "syntax"),
        (r'kind=="\q"', "escape"),
        ("!" * 900 + "level==1", "depth"),
        ("level==1||" * 900 + "level==1", "2000"),
    ],
)
def test_invalid_filter_is_rejected_at_request_validation(expression, expected_keyword):
    with pytest.raises(UsageError, match=rf"kout_all\.filter: .*{expected_keyword}") as error_info:
        parse_stage_request("kout_all", {"filter": expression})
    assert error_info.value.code == ErrorCode.INVALID_STAGE_PARAMETER


def test_filter_attributes_are_requested_for_loading():
    params = parse_stage_request("kout_all", {"filter": 'b==1 && !(a=="x" || b>2)'}).params
    assert params.get_vertex_attributes() == ("a", "b")


def test_filter_with_unknown_attribute_raises_missing_attribute():
    with pytest.raises(UsageError, match="'levle'") as error_info:
        find_matching_keys("levle==1")
    assert error_info.value.code == ErrorCode.MISSING_ATTRIBUTE


@pytest.mark.parametrize("stage", ["kout_all", "jaccard"])
def test_force_overrides_time_limit(stage, monkeypatch):
    graph = GraphCase.from_networkx(nx.karate_club_graph()).to_graph()
    expected = compute_list(stage, graph)
    monkeypatch.setattr(work_limit, "MAX_ESTIMATED_SECONDS", 0)
    with pytest.raises(UsageError, match=f"{stage}.force=true") as error_info:
        run_stage(stage, graph)
    assert error_info.value.code == ErrorCode.LIMIT_EXCEEDED
    assert compute_list(stage, graph, force=True) == expected
