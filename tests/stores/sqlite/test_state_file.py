"""The state file contains the complete current result, no previous one, and does not grow."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from random import Random

from athena_analytics.snapshot.catalogue import list_partition_keys
from tests.stores.sqlite.large_graph import get_copy_directory
from tests.support.job_harness import JobHarness, make_named_cliques
from tests.support.sample_graphs import make_unsafe_name_graph


def read_blob_rows(state_path):
    """Return the rowid, the key and the data of every blob in `state_path`."""
    with closing(sqlite3.connect(state_path)) as db:
        return db.execute("SELECT rowid, key, data FROM parts WHERE key != 'head'").fetchall()


def read_partition_rows(harness):
    """Return those rows of `read_blob_rows` that belong to a partition of `harness`."""
    catalogue = harness.storage.results.read_catalogue(harness.storage.results.read_head())
    partition_keys = list_partition_keys(catalogue.list_entries())
    return [row for row in read_blob_rows(harness.state) if row[1] in partition_keys]


def read_named_vertices(harness):
    return {vertex_id: {"name": row["name"]} for vertex_id, row in harness.read_entities().items()}


def generate_named_vertices(count, name_length):
    """Return `count` vertices, each with a random printable name of `name_length` characters."""
    rng = Random(0)
    alphabet = [chr(code_point) for code_point in range(32, 127)]
    return {
        f"Tools/{i}": {"name": "".join(rng.choices(alphabet, k=name_length))} for i in range(count)
    }


def test_unusual_names_round_trip_unchanged(job):
    edges, vertices = make_unsafe_name_graph()
    vertices |= {
        "Tools/a": {"name": ""},
        "Tools/b": {"name": None},
        "Tools/c": {"name": "ÿþ" * 10**6},
    }
    job.run(edges, vertices)
    assert read_named_vertices(job) == vertices
    assert job.run().written == 0


def test_reordered_edges_do_not_rewrite_partition(job):
    edges = [
        {"_from": u, "_to": v, "context_nuance": u, "user_id": "a"}
        for u, v in make_named_cliques("ab")
    ]
    job.run(edges, stages="degree")
    expected = read_partition_rows(job)
    assert job.run(edges[::-1], stages="degree").changed_scope_count == 0
    assert read_partition_rows(job) == expected
    job.run([edges[0] | {"context_nuance": "new"}, *edges[1:]], stages="degree")
    assert "new" in job.open_snapshot().edges["context"].to_pylist()


def test_full_read_of_unchanged_graph_does_not_rewrite_partition(job):
    job.run(make_named_cliques("ab"), stages="degree")
    expected = read_partition_rows(job)
    assert job.run(stages="degree", full_read=True).changed_scope_count == 1
    assert read_partition_rows(job) == expected


def test_file_size_is_stable_when_relations_change_every_run(job):
    rng = Random(0)
    file_sizes = []
    for _ in range(8):
        edges = [
            {"_from": u, "_to": v, "relation": rng.randbytes(100).hex()}
            for u, v in make_named_cliques("abc", 20)
        ]
        job.run(edges, keep_runs=2)
        file_sizes.append(job.state.stat().st_size)
    assert file_sizes[-1] <= 1.1 * file_sizes[2]


def test_free_pages_contain_no_bytes_of_previous_result(job):
    job.run([], generate_named_vertices(100, 1000))
    # The names are compressed, so the stored bytes are searched, apart from each blob's header.
    blobs = [data for _, _, data in read_blob_rows(job.state)]
    fragments = [blob[i : i + 20] for blob in blobs for i in range(5000, len(blob) - 5000, 1000)]
    assert any(fragment in job.state.read_bytes() for fragment in fragments)
    job.run(make_named_cliques("a"), allow_shrink=True)
    assert not any(fragment in job.state.read_bytes() for fragment in fragments)


def test_sqlite_backup_contains_complete_result(job, tmp_path):
    job.run(make_named_cliques("ab"))
    (tmp_path / "backup").mkdir()
    backup_harness = JobHarness(tmp_path / "backup")
    with (
        closing(sqlite3.connect(job.state)) as source_db,
        closing(sqlite3.connect(backup_harness.state)) as target_db,
    ):
        source_db.backup(target_db)
    assert backup_harness.read_entities() == job.read_entities()
    assert backup_harness.open_snapshot().edges == job.open_snapshot().edges


def test_large_partition_gets_private_copy_that_next_run_removes(job):
    vertices = generate_named_vertices(300, 10_000)
    job.run([], vertices)
    assert job.state.stat().st_size < 2.5 * 300 * 10_000
    assert read_named_vertices(job) == vertices
    copy_directory = get_copy_directory(job.state)
    assert copy_directory.stat().st_mode & 0o777 == 0o700
    job.run(make_named_cliques("a"), allow_shrink=True)
    assert len(job.read_entities()) == 8
    assert not copy_directory.exists()


def test_opening_result_does_not_import_numba_or_duckdb(job):
    job.run(make_named_cliques("ab"))
    script = """if True:
        import pathlib, sys
        from athena_analytics.stores.sqlite.store import SqliteResultStore
        SqliteResultStore(pathlib.Path(sys.argv[1])).open_scope()
        print(sorted({"numba", "duckdb"} & set(sys.modules)))"""
    assert subprocess.check_output([sys.executable, "-c", script, job.state]) == b"[]\n"
