"""Contract tests for every `Source`."""

import itertools
import json

import pytest

from athena_analytics.analysis.schemas import VERTICES
from athena_analytics.errors import ErrorCode, InputError
from athena_analytics.pipeline.loading.edge_scan import EdgeScan
from athena_analytics.runtime.progress import ignore_progress
from athena_analytics.sources.edges import EDGES
from athena_analytics.sources.vertex_loading import load_vertices

A = "Tools/a"
B = "Concepts/b"
C = "Projects/c"
JAN_31_SECONDS = 1_769_817_600  # 2026-01-31T00:00:00Z
JAN_31_REPRESENTATIONS = [
    "2026-01-31",
    "2026-01-31T00:00:00",
    "2026-01-31 01:30:00+01:30",
    "2026-01-31T00:00:00.000000999Z",
    JAN_31_SECONDS,
    JAN_31_SECONDS * 1000,
    f"{JAN_31_SECONDS}.0",
    str(JAN_31_SECONDS * 1000),
]


def collect_rows(batches, *columns):
    """Return the values of `columns` in each row of `batches`, as tuples sorted by string form."""
    rows = [row for batch in batches for row in batch.to_pylist()]
    return sorted((tuple(row[name] for name in columns) for row in rows), key=str)


def read_weights(source):
    """Return the weights of the edges of `source`, sorted by string form."""
    return [weight for (weight,) in collect_rows(source.iter_edges(), "weight")]


def read_warnings(source):
    """Read all vertices and edges of `source`, and return the warnings in its report."""
    list(source.iter_vertices())
    list(source.iter_edges())
    return source.build_report().warnings


def make_edge(source_id, target_id, **attributes):
    return {"_from": source_id, "_to": target_id, **attributes}


def test_source_yields_every_vertex_and_edge_once(store_fixture):
    pairs = [(f"Tools/t{i}", f"Concepts/c{i % 9}") for i in range(40)]
    pairs += [pairs[0], ("Tools/t1", "Tools/t1")]
    store_fixture.load_graph(pairs)
    source = store_fixture.open_source()
    expected_vertices = sorted({(id_,) for id_ in itertools.chain(*pairs)}, key=str)
    assert collect_rows(source.iter_vertices(), "_id") == expected_vertices
    assert collect_rows(source.iter_edges(), "_from", "_to") == sorted(pairs, key=str)
    assert {batch.schema for batch in source.iter_vertices()} == {VERTICES}
    assert {batch.schema for batch in source.iter_edges()} == {EDGES}
    size = source.estimate_graph_size()
    assert 25 <= size.vertex_count <= 100
    assert 21 <= size.edge_count <= 84
    assert size.text_bytes > 0


def test_empty_graph_yields_no_rows(store_fixture):
    store_fixture.load_graph([])
    assert collect_rows(store_fixture.open_source().iter_vertices()) == []
    assert collect_rows(store_fixture.open_source().iter_edges()) == []


def test_special_characters_in_keys_and_names_are_preserved(store_fixture):
    names = {"Tools/a%41": 'say "hi"\n', "Tools/aA": "שלום 🥑", "Tools/-=@(+),;$!*':": None}
    store_fixture.load_graph([], {vertex_id: {"name": name} for vertex_id, name in names.items()})
    assert dict(collect_rows(store_fixture.open_source().iter_vertices(), "_id", "name")) == names


def test_community_ids_are_read_as_canonical_json(store_fixture):
    values = [0, 7, 7.0, "7", 2.5, True, None, "é", [1, 2], 2**53 + 1]
    expected = ["0", "7", "7", '"7"', "2.5", "true", None, '"é"', "[1,2]", str(2**53 + 1)]
    store_fixture.load_graph(
        [], {f"Tools/{i}": {"community_id": value} for i, value in enumerate(values)}
    )
    rows = collect_rows(store_fixture.open_source().iter_vertices(), "_id", "community_id")
    assert [community_id for _, community_id in rows] == expected


def test_missing_weight_defaults_to_one(store_fixture):
    store_fixture.load_graph(
        [make_edge(A, B), make_edge(B, C, weight=0.25, cost=3), make_edge(C, A, weight=None)]
    )
    assert read_weights(store_fixture.open_source()) == [0.25, 1, 1]
    assert read_weights(store_fixture.open_source(weight_attribute="cost")) == [1, 1, 3]


@pytest.mark.parametrize("weight", [-1, "heavy", [1]])
def test_negative_or_non_numeric_weight_is_rejected(store_fixture, weight):
    store_fixture.load_graph([make_edge(A, B), make_edge(B, C, weight=weight)])
    with pytest.raises(InputError, match="weight") as raised:
        list(store_fixture.open_source().iter_edges())
    assert raised.value.code == ErrorCode.INVALID_VALUE


def test_relation_and_confidence_filters_exclude_edges(store_fixture):
    store_fixture.load_graph(
        [
            make_edge(A, B, relation="USES", confidence=0.5, weight=1),
            make_edge(A, B, relation="USES", confidence=0.4, weight=2),
            make_edge(A, B, relation="LIKES", weight=3),
            make_edge(A, B, confidence=0.9, weight=4),
        ]
    )
    assert read_weights(store_fixture.open_source(relations="USES")) == [1, 2]
    assert read_weights(store_fixture.open_source(min_confidence=0.5)) == [1, 3, 4]
    assert read_weights(store_fixture.open_source(relations="USES,LIKES", min_confidence=0.5)) == [
        1,
        3,
    ]


def test_dangling_edges_are_skipped_and_counted(store_fixture):
    store_fixture.load_graph([(A, B), (A, "Tools/deleted"), ("Elsewhere/x", B)], [A, B])
    source = store_fixture.open_source()
    scan = EdgeScan(
        source.iter_edges(), load_vertices(source, (), ignore_progress), ignore_progress
    )
    assert collect_rows(scan, "source", "target") == [(1, 0)]
    assert scan.counts.skipped_edges == 2


def test_requested_attributes_are_read_as_json(store_fixture):
    store_fixture.load_graph([make_edge(A, B, kind="x")], {A: {"a b": [1, "x"]}, B: {}})
    source = store_fixture.open_source()
    value_by_name = dict(collect_rows(source.iter_vertices(["a b", "name"]), "@name", "@a b"))
    assert json.loads(value_by_name['"a"']) == [1, "x"]
    assert value_by_name['"b"'] is None
    assert collect_rows(store_fixture.open_source().iter_edges(["kind"]), "@kind") == [('"x"',)]


def test_missing_collection_error_names_collection(store_fixture):
    store_fixture.load_graph([(A, B)])
    with pytest.raises(InputError, match="Gadgets") as raised:
        store_fixture.open_source(vertex_collections="Tools,Gadgets").estimate_graph_size()
    assert raised.value.code == ErrorCode.GRAPH_NOT_FOUND


def test_edge_attributes_and_all_timestamp_formats_are_read(store_fixture):
    attributes = {"relation": "USES", "context_nuance": "é", "confidence": 0.5}
    edges = [
        make_edge(A, B, **attributes, last_seen=timestamp, created_at=timestamp)
        for timestamp in JAN_31_REPRESENTATIONS
    ]
    store_fixture.load_graph([*edges, make_edge(B, C)])
    columns = ("relation", "context", "confidence", "time", "created")
    expected = [("USES", "é", 0.5, JAN_31_SECONDS, JAN_31_SECONDS)] * len(edges) + [(None,) * 5]
    assert collect_rows(store_fixture.open_source().iter_edges(), *columns) == expected


def test_window_excludes_old_edges_and_only_as_of_excludes_future_edges(store_fixture):
    timestamp_by_weight = {
        1: "2026-01-20T23:59:59Z",
        2: "2026-01-21",
        3: JAN_31_SECONDS,
        4: JAN_31_SECONDS + 1,
        5: "2999-01-01",
    }
    edges = [
        make_edge(A, B, weight=weight, timestamp=timestamp)
        for weight, timestamp in timestamp_by_weight.items()
    ]
    store_fixture.load_graph([*edges, make_edge(A, B, weight=6)])

    def read_filtered_weights(**options):
        return read_weights(store_fixture.open_source(time_attribute="timestamp", **options))

    assert read_filtered_weights(as_of="2026-01-31") == [1, 2, 3, 6]
    assert read_filtered_weights(as_of=JAN_31_SECONDS, window=10) == [2, 3, 6]
    assert read_filtered_weights(window=0.001) == [5, 6]


@pytest.mark.parametrize("timestamp", ["yesterday", True])
def test_unparsable_timestamp_is_rejected_with_location_only_if_used(store_fixture, timestamp):
    valid_edge = make_edge(A, B, last_seen=JAN_31_SECONDS)
    store_fixture.load_graph([valid_edge, make_edge(B, C, last_seen=timestamp, relation="X")])
    with pytest.raises(InputError, match=f"jsonl.*line 2|{B}.*{C}") as raised:
        list(store_fixture.open_source(window=1).iter_edges())
    assert raised.value.code == ErrorCode.INVALID_VALUE
    assert "last_seen" in str(raised.value)
    assert len(collect_rows(store_fixture.open_source().iter_edges())) == 2
    assert collect_rows(store_fixture.open_source(window=1, relations="Y").iter_edges()) == []


def test_as_of_excludes_vertices_and_edges_created_later(store_fixture):
    january = {"created_at": "2026-01-01"}
    march = {"created_at": "2026-03-01"}
    edges = [
        make_edge(A, B, **january, last_seen="2026-06-01"),
        make_edge(B, A, **march),
        make_edge(B, C, **march),
    ]
    store_fixture.load_graph(edges, {A: january, B: {}, C: march})
    source = store_fixture.open_source(as_of="2026-02-01")
    assert {batch.schema for batch in source.iter_vertices()} == {VERTICES}
    assert collect_rows(source.iter_vertices(), "_id") == [(B,), (A,)]
    assert collect_rows(source.iter_edges(), "_from", "_to") == [(A, B)]
    [warning] = source.build_report().warnings
    assert "2026-02-01" in warning
    assert "weight" in warning


def test_expired_edges_are_counted_once_across_repeated_reads(store_fixture):
    store_fixture.load_graph(
        [
            make_edge(A, B, valid=False),
            make_edge(A, C, invalid_at=JAN_31_SECONDS),
            make_edge(B, C, valid=True),
        ]
    )
    source = store_fixture.open_source()
    for _ in range(2):
        assert collect_rows(source.iter_edges(), "_from") == [(B,)]
    assert source.build_report().fields["ended_edges"] == 2


def test_setting_that_matches_no_edge_warns_with_existing_values(store_fixture):
    store_fixture.load_graph(
        [
            make_edge(A, B, relation="USES", cost=2),
            make_edge(B, C, relation="LIKES", confidence=0.1),
        ]
    )
    source = store_fixture.open_source(
        relations="USES,LIKES", min_confidence=0.5, weight_attribute="cost"
    )
    assert read_warnings(source) == []
    for relations in ("uses", "LIKES,uses"):
        [warning] = read_warnings(store_fixture.open_source(relations=relations))
        assert "'uses'" in warning
        assert "'LIKES', 'USES'" in warning
        assert warning.count("'LIKES'") == 1
    for name, options in [("cots", {"weight_attribute": "cots"}), ("last_seen", {"window": 1})]:
        [warning] = read_warnings(store_fixture.open_source(**options))
        assert f"'{name}'" in warning
        assert "'confidence', 'cost', 'relation'" in warning


def test_min_confidence_without_confidence_attribute_warns(store_fixture):
    store_fixture.load_graph([make_edge(A, B, certainty=0.1)])
    source = store_fixture.open_source(min_confidence=0.5)
    assert len(collect_rows(source.iter_edges())) == 1
    [warning] = source.build_report().warnings
    assert "'certainty'" in warning
    assert "--min-confidence" in warning
