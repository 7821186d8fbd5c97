"""Latency of the admin service during a run: `python -m benchmarks.admin_service GRAPH`.

The job runs twice on the graph. Every probe during those runs is timed, on a new connection.
"""

import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from tests.support.service import ServiceProcess


def main(graph: str, state: Path) -> None:
    seconds = defaultdict(list)

    def time_request(name, send, path):
        start = time.perf_counter()
        response = send(path)
        seconds[name].append(time.perf_counter() - start)
        response.raise_for_status()
        return response

    with ServiceProcess("--graph", graph, "--state", state) as service:
        web_process = psutil.Process(service.process.pid)
        peak_rss = 0
        for _ in range(2):
            run_id = time_request("trigger", service.post, "/trigger").json()["run_id"]
            while not (record := service.fetch_record(run_id))["finished_at"]:
                for path in ("/health", "/metrics"):
                    time_request(path, service.get_unauthenticated, path)
                peak_rss = max(peak_rss, web_process.memory_info().rss)
                time.sleep(0.05)
            print(
                f"run {record['state']}: {record['edge_count']} edges, "
                f"{record['timings']['total']:.1f} s, {record['peak_memory'] / 1e6:.0f} MB"
            )
    for name, times in seconds.items():
        median = 1000 * statistics.median(times)
        maximum = 1000 * max(times)
        print(f"{name}: median {median:.0f} ms, worst {maximum:.0f} ms, of {len(times)}")
    print(f"web process: {peak_rss / 1e6:.0f} MB at most")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(sys.argv[1], Path(directory) / "state.db")
