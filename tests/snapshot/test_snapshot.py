"""Tables survive a round trip through their parts, and corruption is repaired or reported."""

import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from athena_analytics.errors import CorruptDataError, ErrorCode
from athena_analytics.snapshot import packing
from athena_analytics.snapshot.blobs import REPAIRABLE_MESSAGE, UNREPAIRABLE_MESSAGE, BlobSpool
from athena_analytics.snapshot.disk_cache import DiskCache
from athena_analytics.snapshot.packing import PackedPartition, SnapshotWriter, open_partitions
from athena_analytics.snapshot.schema import EDGES, TEXT
from athena_analytics.snapshot.snapshot import Snapshot

ROW_COUNT = 150_000
# Only the last rows have a context, so they are drawn more often.
ROW_INDICES = st.integers(0, ROW_COUNT - 1) | st.integers(ROW_COUNT - 12, ROW_COUNT - 1)
DERIVED_TABLE = pa.table({"n": [1, 2]})


@pytest.fixture(scope="module")
def tables():
    rng = np.random.default_rng(0)
    strings = pa.array(rng.integers(10**9, size=ROW_COUNT)).cast(TEXT)
    edge_columns = {
        "source": np.arange(ROW_COUNT, dtype=np.int32),
        "weight": rng.random(ROW_COUNT),
        "relation": strings.take(np.arange(ROW_COUNT) % 7).dictionary_encode(),
        "context": pa.concat_arrays([pa.nulls(ROW_COUNT - 9, TEXT), strings[:9]]),
    }
    return {"entities": pa.table({"_id": strings}), "edges": pa.table(edge_columns)}


@pytest.fixture(scope="module")
def partition(tables):
    """A large partition with several parts for each of `tables`, and a stage without rows."""
    empty_stage = pa.table({"value": pa.array([], pa.int8())})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "PART_BYTES", 500_000)
        return store_partition(tables | {"stage-empty": empty_stage})


def store_partition(tables):
    """Write `tables` to a spool, and return the partition that is read back from it."""
    spool = BlobSpool()
    writer = SnapshotWriter(spool)
    for name, rows in tables.items():
        writer.append_rows(name, rows)
    [partition] = open_partitions([writer.finish_partition()], spool.read_blobs)
    return partition


def corrupt_parts(partition, *parts):
    """Return a view of `partition` in which `parts` have the wrong bytes."""
    keys = {part.key for part in parts}
    return PackedPartition(
        partition.manifest, lambda key: b"junk" if key in keys else partition.fetch_part(key)
    )


def test_missing_column_reads_as_null_and_missing_table_as_empty(partition):
    snapshot = Snapshot(partition)
    assert snapshot.edges.schema == EDGES
    assert snapshot.edges["time"].null_count == ROW_COUNT
    assert len(snapshot.topics) == 0
    assert snapshot.get_stage_values("absent") is None
    assert snapshot.get_stage_values("empty").schema == pa.schema({"value": pa.int8()})


@given(rows=st.lists(ROW_INDICES, max_size=20))
def test_edges_taken_across_parts_keep_requested_order(tables, partition, rows):
    actual = Snapshot(partition).take_edges(rows).select(tables["edges"].column_names)
    assert actual.to_pylist() == tables["edges"].take(pa.array(rows, pa.int64())).to_pylist()


def test_single_corrupt_entity_part_is_rebuilt_from_parity(tables, partition):
    parts = partition.manifest.tables["entities"]
    assert len(parts) > 2
    for part in parts:
        assert corrupt_parts(partition, part).read_table("entities", ["_id"]) == tables["entities"]


def test_two_corrupt_entity_parts_raise_unrepairable_error(partition):
    with pytest.raises(CorruptDataError) as raised:
        corrupt_parts(partition, *partition.manifest.tables["entities"][:2]).read_table("entities")
    assert raised.value.code == ErrorCode.CORRUPT_DATA
    assert str(raised.value) == UNREPAIRABLE_MESSAGE


def test_corrupt_edge_part_raises_repairable_error(partition):
    with pytest.raises(CorruptDataError) as raised:
        corrupt_parts(partition, partition.manifest.tables["edges"][1]).read_table("edges")
    assert raised.value.code == ErrorCode.CORRUPT_DATA
    assert str(raised.value) == REPAIRABLE_MESSAGE


class TestDiskCache:
    @pytest.fixture
    def directory(self, tmp_path):
        return tmp_path / "copies"

    @pytest.fixture
    def disk_cache(self, directory):
        return DiskCache(directory, lambda: 0)

    def test_second_reader_reuses_cached_tables_and_indexes(self, partition, disk_cache):
        first_snapshot = Snapshot(partition, disk_cache)
        first_snapshot.get_derived_table("index", lambda: DERIVED_TABLE)
        second_snapshot = Snapshot(PackedPartition(partition.manifest, pytest.fail), disk_cache)
        assert second_snapshot.edges == first_snapshot.edges
        assert second_snapshot.get_derived_table("index", pytest.fail) == DERIVED_TABLE

    def test_snapshot_stays_readable_after_copy_is_removed(
        self, tables, partition, disk_cache, directory
    ):
        snapshot = Snapshot(partition, disk_cache)
        disk_cache.retain_copies({partition.manifest.digest})
        assert snapshot.is_valid()
        disk_cache.retain_copies(set())
        assert snapshot.entities["_id"] == tables["entities"]["_id"]
        assert snapshot.get_derived_table("later", lambda: DERIVED_TABLE) == DERIVED_TABLE
        assert not snapshot.is_valid()
        assert not directory.exists()

    def test_small_partition_creates_no_copy(self, tables, disk_cache, directory):
        snapshot = Snapshot(store_partition({"entities": tables["entities"][:100]}), disk_cache)
        assert len(snapshot.entities) == 100
        assert not directory.exists()

    def test_world_accessible_directory_is_not_used(self, tables, partition, disk_cache, directory):
        directory.mkdir()
        directory.chmod(0o777)
        assert Snapshot(partition, disk_cache).entities["_id"] == tables["entities"]["_id"]
        assert not list(directory.iterdir())

    def test_copy_is_not_written_into_reserved_space(
        self, tables, partition, directory, monkeypatch
    ):
        disk_cache = DiskCache(directory, lambda: 10**9)
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2 * 10**9))
        assert Snapshot(partition, disk_cache).entities["_id"] == tables["entities"]["_id"]
        assert not [path for path in directory.rglob("*") if path.is_file()]
