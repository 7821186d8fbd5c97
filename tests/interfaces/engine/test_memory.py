"""The engine exceeds its memory limit by less than 10%, even if its estimates are wrong."""

import gzip
import sys

import pytest

from tests.interfaces.engine.harness import EngineProcess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

MEMORY_LIMIT_BYTES = 400 << 20
MAX_PEAK_BYTES = 1.1 * MEMORY_LIMIT_BYTES


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    """An engine with `MEMORY_LIMIT_BYTES`, whose kernels are already compiled."""
    with EngineProcess(tmp_path_factory.mktemp("warm_up")) as engine:
        # A process that compiles kernels uses more memory than one that loads them from the cache.
        engine.vermeer.run_algorithm(engine.vermeer.load_graph("a b\n"), "degree")
    env = {"ATHENA_ANALYTICS_MEMORY_LIMIT": str(MEMORY_LIMIT_BYTES)}
    with EngineProcess(tmp_path_factory.mktemp("limited"), env) as engine:
        yield engine


@pytest.mark.parametrize(
    ("element_type", "short_line", "long_line"),
    [
        ("edge", "a{} b\n", "{0:x<1500} {0:y<1500}\n"),
        ("edge", "a b {}\n", "a b {:x<1500}\n"),
        ("vertex", "{}\n", "{:x<1500}\n"),
    ],
    ids=["endpoints", "properties", "vertices"],
)
def test_load_with_long_strings_after_sample_fails_within_limit(
    engine, vermeer, element_type, short_line, long_line
):
    with gzip.open(engine.data_directory / "skewed.gz", "wt", compresslevel=1) as file:
        file.writelines(map(short_line.format, range(1000)))
        file.write("# comment\n" * 1_700_000)  # Only the first 16 MB of a gzip file are sampled.
        file.writelines(map(long_line.format, range(100_000)))
    params = vermeer.write_graph_files("a b\n") | {
        "load.use_property": "1",
        "load.edge_property": '{"text": "2,0"}',
        f"load.{element_type}_files": "skewed.gz",
    }
    assert "MEMORY_LIMIT" in vermeer.run_failing_task("load", "skewed", params)
    assert engine.read_peak_bytes() < MAX_PEAK_BYTES


def test_values_of_deleted_graphs_are_evicted_for_new_load(engine, vermeer):
    # One load needs under half of the memory that an idle engine leaves free.
    vertex_count = 80_000
    ring_edges = "".join(f"{i:x<100} {(i + 1) % vertex_count:x<100}\n" for i in range(vertex_count))
    load_params = vermeer.write_graph_files(ring_edges)
    retained_task = vermeer.run_algorithm(vermeer.load_graph("a b\n"), "degree")
    tasks = []
    # The ids of all results together exceed the limit, whatever an idle engine uses.
    for _ in range(MEMORY_LIMIT_BYTES // (100 * vertex_count)):
        vermeer.run_task("load", "ring", load_params)
        tasks.append(vermeer.run_algorithm("ring", "degree"))
        engine.request_json("DELETE", "/graphs/ring")
        response = engine.send_request("GET", f"/tasks/value/{tasks[0]['id']}")
        if response.status_code != 200:
            break
    assert engine.read_peak_bytes() < MAX_PEAK_BYTES
    assert response.status_code == 400
    assert "evicted" in response.json()["message"]
    assert vermeer.fetch_value_page(tasks[-1], 0, 1)["vertices"] == [
        {"ID": f"{0:x<100}", "Value": "1"}
    ]
    assert vermeer.fetch_values(retained_task, int) == {"a": 1, "b": 0}
