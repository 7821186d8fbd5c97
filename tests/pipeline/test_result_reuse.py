"""A run that reuses the stored result for unchanged input equals a run with `full_read`."""

import gzip
import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from athena_analytics import open_result
from athena_analytics.sources.files.arangodb_export import json_input
from tests.pipeline import killed_run
from tests.support.cli import run_cli
from tests.support.job_harness import JobHarness, make_named_cliques
from tests.support.store_fixtures import FileStoreFixture

EDGES = [*make_named_cliques("abc"), ("Concepts/a0", "Concepts/b0")]
SETTINGS = [
    {"relations": "USES,LIKES"},
    {"weight_attribute": "confidence"},
    {"min_confidence": 0.5},
    {"window": 20, "as_of": "2026-03-01"},
    {"half_life": 7, "as_of": "2026-02-20"},
    {"tenant_attribute": "owner"},
    {"stages": ["pagerank", "wcc"]},
    {"levels": 1},
    {"max_rounds": 1},
    {"resolution": 0.2},
    {"fresh": True},
]
# The record fields that describe how a run executed. All others describe its result.
EXECUTION_FIELDS = {
    *("id", "started_at", "finished_at", "timings", "peak_memory", "backend_details"),
    *("reading", "fingerprint", "selection", "changed_scope_count"),
}
VERTEX_COUNT = 240
RUN_COUNT = 14


class MutableExport:
    """An export with nested communities, whose edge file is mutated as lines of text."""

    def __init__(self, job: JobHarness, rng):
        self._job = job
        self._rng = rng
        self._vertices = {f"Concepts/{i}é": {"owner": f"o{i // 200}"} for i in range(VERTEX_COUNT)}
        self._ids = list(self._vertices)
        self._lines = [self._make_line() for _ in range(2500)]
        self._newline = "\n"
        self._is_compressed = False

    def apply_random_change(self):
        """Change the lines, the vertices or the file format at random."""
        rng = self._rng
        lines = self._lines
        indexes = sorted(rng.sample(range(len(lines)), rng.choice([1, 20, 300])), reverse=True)
        kind = rng.choice(["edit", "delete", "repeat", "add", "shuffle", "vertex", "save", "blank"])
        for index in indexes:
            line = lines[index]
            replacements = {
                "edit": [self._make_line()],
                "delete": [],
                "repeat": [line, line],
                "add": [line, self._make_line()],
                "blank": [" \t", f"  {line} "],
            }
            lines[index : index + 1] = replacements.get(kind, [line])
        if kind == "shuffle":
            rng.shuffle(lines)
        elif kind == "vertex":
            vertex = rng.choice(self._ids)
            if self._vertices.pop(vertex, None) is None:
                self._vertices[vertex] = {"name": "restored"}
        elif kind == "save":
            self._newline = rng.choice(["\n", "\r\n"])
            self._is_compressed = rng.random() < 0.5

    def write_files(self):
        """Write the current vertices and lines to the job's graph directory."""
        self._job.write_graph([], self._vertices)
        for path in self._job.graph.glob("MemoryEdges*"):
            path.unlink()
        data = self._newline.join(self._lines).encode()
        if self._is_compressed:
            (self._job.graph / "MemoryEdges.jsonl.gz").write_bytes(gzip.compress(data, mtime=0))
        else:
            (self._job.graph / "MemoryEdges.jsonl").write_bytes(data)

    def _make_line(self):
        rng = self._rng
        source = rng.randrange(VERTEX_COUNT)
        [block_size] = rng.choices([20, 60, VERTEX_COUNT], [70, 27, 3])
        target = source // block_size * block_size + rng.randrange(block_size)
        edge = {"_from": self._ids[source], "_to": self._ids[target]}
        attributes = {
            "relation": rng.choice(["USES", "LIKES", "KNOWS", None]),
            "weight": rng.choice([0, 1, 2.5, rng.random(), None]),
            "confidence": rng.random(),
            "last_seen": f"2026-02-{rng.randint(1, 28):02}T12:00:00Z",
        }
        edge |= {name: value for name, value in attributes.items() if rng.random() < 0.9}
        return json.dumps(edge, ensure_ascii=rng.random() < 0.5)


def read_comparable_result(job: JobHarness, record):
    """Return the stored result of `job` and `record`, without values that differ by execution."""
    with open_result(job.state) as result:
        rows = result.table().to_pylist()
        # Each scope is identified by its tenant, and "" selects the unowned one.
        neighbours = [
            result.neighbours(row["_id"], limit=1000, tenant=row["tenant"] or "")
            for row in rows[::16]
        ]
        changes = [
            {**run, "run_id": 0, "finished_at": 0}
            for scope in result.scopes()["items"]
            for run in result.changes(tenant=scope["tenant"] or "")["items"]
        ]
    record_fields = record.model_dump(exclude=EXECUTION_FIELDS)
    for stage_report in record_fields["stages"].values():
        del stage_report["seconds"]
    return rows, job.read_entities(), job.read_topics(), neighbours, changes, record_fields


def run_and_compare_with_full_read(job: JobHarness, **settings):
    """Return the record of a run, which must equal a `full_read` on a copy of the state."""
    reference_state = job.state.with_name("reference.db")
    reference_state.unlink(missing_ok=True)
    reference = JobHarness(None, FileStoreFixture(graph=job.graph, state=reference_state))
    with (
        closing(sqlite3.connect(job.state)) as db,
        closing(sqlite3.connect(reference.state)) as reference_db,
    ):
        db.backup(reference_db)
    actual = job.attempt_run(full_read=False, **settings)
    expected = reference.attempt_run(full_read=True, **settings)
    assert (actual.error, actual.error_code) == (expected.error, expected.error_code)
    if actual.state == "done":
        assert read_comparable_result(job, actual) == read_comparable_result(reference, expected)
    return actual


def run_and_kill(job: JobHarness, report_count, settings):
    """Run `job` in a subprocess that is killed after `report_count` progress reports."""
    arguments = [str(report_count), job.graph, job.state, json.dumps(settings)]
    process = subprocess.run(
        [sys.executable, "-m", killed_run.__name__, *arguments], cwd=Path(__file__).parents[2]
    )
    assert process.returncode == -signal.SIGKILL


def was_result_reused(record):
    return record.reading is not None and record.reading.unchanged


def test_random_run_sequence_equals_full_reads(job, monkeypatch):
    monkeypatch.setattr(json_input, "CHUNK_BYTES", 5000)
    monkeypatch.setattr(json_input, "_SEGMENT_BYTES", 100_000)
    rng = random.Random(0)
    export = MutableExport(job, rng)
    [killed_index] = rng.sample(range(RUN_COUNT), 1)
    settings = {}
    records = []
    for run_index in range(RUN_COUNT):
        for _ in range(rng.choice([0, 0, 1, 1, 2])):
            export.apply_random_change()
        export.write_files()
        if rng.random() < 0.2:
            settings = {"allow_shrink": True} | rng.choice(SETTINGS) | rng.choice(SETTINGS)
        if run_index == killed_index:
            run_and_kill(job, rng.randrange(5, 40), settings)
        records.append(run_and_compare_with_full_read(job, **settings))
    assert any(map(was_result_reused, records))


def test_edit_with_same_file_size_and_mtime_is_detected(job):
    job.run(EDGES)
    path = job.graph / "MemoryEdges.jsonl"
    original_stat = path.stat()
    path.write_text(
        path.read_text().replace('a0", "_to": "Concepts/b0', 'a0", "_to": "Concepts/c0')
    )
    os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    run_and_compare_with_full_read(job)
    assert job.read_bridge_scores()["Concepts/c0"] == 1


def test_unchanged_edge_list_reuses_result_unless_full_read(tmp_path):
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,c\n")
    flags = ("--graph", tmp_path / "edges.csv", "--state", tmp_path / "state.db")
    outputs = [run_cli("run", *flags, *extra).stdout for extra in ([], [], ["--full-read"])]
    assert ["changed since the last run" in output for output in outputs] == [False, True, False]


def test_clock_dependent_run_does_not_reuse_result(job):
    job.run(EDGES)
    for _ in range(2):
        assert not was_result_reused(job.run(EDGES, window=30))


def test_run_on_unchanged_input_does_not_repeat_shrink_warning(job):
    job.run(EDGES)
    assert job.run(EDGES[:50]).warnings
    assert not run_and_compare_with_full_read(job).warnings
