"""Formats the rows of a benchmark run as Markdown tables. Every value is a median."""

import math
from collections.abc import Iterator
from statistics import median
from typing import Any

from benchmarks.kernels.comparison import KERNEL_TARGETS

MIN_RELATIVE_QUALITY = 0.99
RUN_KINDS = ("first night", "1% changed")
UNCHANGED = "nothing changed"
CHANGED_FRACTION = 0.03
SCOPES_CHANGED = f"{CHANGED_FRACTION:.0%} of scopes changed"
CONTENDERS = (RUN_KINDS[0], UNCHANGED, RUN_KINDS[1], SCOPES_CHANGED, "expert", "usual")
# The target speed-up over the expert's script, by edge count and kind of run.
TARGET_SPEEDUPS = (
    (10**7, RUN_KINDS[0], 2),
    (10**7, RUN_KINDS[1], 2.5),
    (10**7, UNCHANGED, 15),
    (10**6, RUN_KINDS[0], 1),
    (10**6, RUN_KINDS[1], 1),
)
Line = tuple[str, ...]


class Results:
    """The rows of one benchmark run. A missing value is NaN, and so meets no target."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.setup = saved["setup"]
        self.rows = saved["rows"]
        self.sizes = [format_edge_count(edges) for edges in self.setup["edges"]]

    def find_rows(self, *key: str) -> list[dict[str, Any]]:
        """Return the rows that match `key`, which is a prefix of (part, case, contender)."""
        return [r for r in self.rows if (r["part"], r["case"], r["contender"])[: len(key)] == key]

    def list_cases(self, part: str) -> list[str]:
        return list(dict.fromkeys(row["case"] for row in self.find_rows(part)))

    def get_median(self, field: str, *key: str) -> float:
        """Return the median `field` of the rows for `key`, or NaN if there are none or any failed.

        The seconds of a peer that timed out are the timeout.
        """
        rows = self.find_rows(*key)
        if not rows or any("error" in row for row in rows):
            return float("nan")
        fallback_field = "over" if field == "seconds" and key[-1] != "ours" else field
        return median(row.get(field, row.get(fallback_field, float("nan"))) for row in rows)

    def format_seconds(self, *key: str) -> str:
        """Return the median and range of the seconds for `key`, as text."""
        rows = self.find_rows(*key)
        if not rows or any("error" in row for row in rows):
            return "failed" if rows else ""
        if timeouts := [row["over"] for row in rows if "over" in row]:
            return f"over {timeouts[0]:g}"
        times = sorted(row["seconds"] for row in rows)
        spread = f" ({times[0]:.3g} to {times[-1]:.3g})" if len(times) > 1 else ""
        return f"{median(times):.3g}{spread}"

    def get_peer(self, kernel: str) -> str:
        """Return the name of the peer with which `kernel` was compared."""
        return next(
            (r["contender"] for r in self.find_rows("final", kernel) if r["contender"] != "ours"),
            "no peer",
        )


def format_edge_count(edges: int) -> str:
    return f"{edges:,} edges"


def format_scope_count(scope_count: int) -> str:
    return f"{scope_count:,} scopes"


def render_report(results: Results) -> str:
    peers = ("ours", "NetworKit", "igraph", "SciPy")
    tables = [
        (
            f"Targets, on {results.sizes[-1]}",
            ("", "Target", "Measured", ""),
            _list_targets(results),
        ),
        (
            "The whole job",
            ("Graph", "Run", "Seconds", "Peak MB", "Estimate MB", "Written MB", "Modularity"),
            _list_jobs(results),
        ),
        (
            "Look-ups over HTTP, each of another scope",
            ("Graph", "Query", "Cached, ms", "Not cached, ms", "First after a run, ms"),
            _list_lookups(results),
        ),
        (
            f"Kernels, on {results.sizes[-1]}",
            ("", "Ours, s", "Peer", "Its s", "Modularity, ours and its", "Our first call, s"),
            _list_kernel_results(results),
        ),
        (
            f"Screening in seconds, on {format_edge_count(results.setup['screening_edges'])}",
            ("", *peers),
            (
                (
                    name,
                    *(results.format_seconds("screening", name, contender) for contender in peers),
                )
                for name in results.list_cases("screening")
            ),
        ),
        (
            "Building graphs for the kernels, outside their times",
            ("", "Seconds"),
            _list_build_times(results),
        ),
        (
            "Start-up",
            ("", "Seconds"),
            ((name, results.format_seconds("start", name)) for name in results.list_cases("start")),
        ),
        (
            "Failures",
            ("Part", "Case", "Contender", "Error"),
            (
                (r["part"], r["case"], r["contender"], r["error"])
                for r in results.rows
                if "error" in r
            ),
        ),
    ]
    text = [", ".join(f"{name}: {value}" for name, value in results.setup.items())]
    for title, header, lines in tables:
        if body := list(lines):
            table = (f"| {' | '.join(line)} |" for line in (header, ("---",) * len(header), *body))
            text += [f"### {title}", "\n".join(table)]
    return "\n\n".join(text) + "\n"


def _list_targets(results: Results) -> Iterator[Line]:
    if results.find_rows("job", results.sizes[-1]):
        yield from _list_job_targets(results)
    for case in results.list_cases("job"):
        if results.find_rows("job", case, SCOPES_CHANGED):
            ours, expert = (
                results.get_median("seconds", "job", case, contender)
                for contender in (SCOPES_CHANGED, "expert")
            )
            target = "at most 1.75 times the script"
            measured = f"{ours / expert:.2f} times"
            yield _format_verdict(
                f"{SCOPES_CHANGED}, {case}", target, measured, ours <= 1.75 * expert
            )
    for name in results.list_cases("final"):
        ours = ("final", name, "ours")
        peer = ("final", name, results.get_peer(name))
        ratio = results.get_median("seconds", *peer) / results.get_median("seconds", *ours)
        quality = results.get_median("modularity", *ours) / results.get_median("modularity", *peer)
        is_worse = quality < MIN_RELATIVE_QUALITY
        bound = "over " if any("over" in row for row in results.find_rows(*peer)) else ""
        measured = f"{bound}{ratio:.2f} times {peer[2]}" + (
            ", at lower quality" if is_worse else ""
        )
        yield _format_verdict(
            name,
            f"{KERNEL_TARGETS[name]} times",
            measured,
            ratio >= KERNEL_TARGETS[name] and not is_worse,
        )
    if len(results.list_cases("lookup")) == 2:
        yield from _list_lookup_targets(results)
    if results.find_rows("threads"):
        one_thread, two_threads = (
            results.get_median("seconds", "threads", n, "ours")
            for n in results.list_cases("threads")
        )
        yield _format_verdict(
            "Two threads",
            "1.5 times one",
            f"{one_thread / two_threads:.2f} times",
            one_thread >= 1.5 * two_threads,
        )
    for name, limit in (("--help", 0.3), ("demo", 2)):
        if results.find_rows("start", name):
            seconds = results.get_median("seconds", "start", name)
            yield _format_verdict(
                f"`{name}`", f"under {limit} s", f"{seconds:.2f} s", seconds < limit
            )
    if errors := [row["estimate"] / row["peak"] - 1 for row in results.rows if "estimate" in row]:
        measured = f"{min(errors):+.0%} to {max(errors):+.0%}"
        yield _format_verdict(
            "Memory estimate", "within 25%", measured, max(map(abs, errors)) <= 0.25
        )


def _list_job_targets(results: Results) -> Iterator[Line]:
    def get_ratio(
        field: str, contender: str, size: str = results.sizes[-1], other: str = "expert"
    ) -> float:
        ours = results.get_median(field, "job", results.sizes[-1], contender)
        return ours / results.get_median(field, "job", size, other)

    for edges, run_kind, target in TARGET_SPEEDUPS:
        if results.find_rows(*(case := ("job", format_edge_count(edges)))):
            speedup = results.get_median("seconds", *case, "expert")
            speedup /= results.get_median("seconds", *case, run_kind)
            name = f"{run_kind.capitalize()}, {case[1]}"
            yield _format_verdict(
                name, f"{target} times", f"{speedup:.2f} times", speedup >= target
            )
    peaks = [get_ratio("peak", run_kind) for run_kind in RUN_KINDS]
    measured = f"{peaks[0]:.0%}, later {peaks[1]:.0%}"
    yield _format_verdict(
        "Peak memory", "at most 60%", measured, all(peak <= 0.6 for peak in peaks)
    )
    if (tenth := format_edge_count(results.setup["edges"][-1] // 10)) in results.sizes:
        seconds, peak = (
            get_ratio(f, RUN_KINDS[0], tenth, RUN_KINDS[0]) for f in ("seconds", "peak")
        )
        yield _format_verdict(
            "Ten times the edges",
            "at most 13 times the seconds, 11 times the memory",
            f"{seconds:.1f} and {peak:.1f} times",
            seconds <= 13 and peak <= 11,
        )


def _format_verdict(name: str, target: str, measured: str, is_met: bool) -> Line:
    return name, target, measured, "held" if is_met else "**missed**"


def _list_jobs(results: Results) -> Iterator[Line]:
    for part in ("job", "shape"):
        for key in (
            (part, case, contender) for case in results.list_cases(part) for contender in CONTENDERS
        ):
            if results.find_rows(*key):
                sizes = (
                    _format_number(results.get_median(f, *key) / 1e6, 0)
                    for f in ("peak", "estimate", "bytes")
                )
                quality = _format_number(results.get_median("modularity", *key), 4)
                yield *key[1:], results.format_seconds(*key), *sizes, quality


def _list_lookups(results: Results) -> Iterator[Line]:
    for row in results.find_rows("lookup"):
        milliseconds = (f"{1000 * row[field]:.1f}" for field in ("cached", "seconds", "first"))
        yield row["case"], row["contender"], *milliseconds


def _list_lookup_targets(results: Results) -> Iterator[Line]:
    small_case, large_case = results.list_cases("lookup")
    targets = (
        ("cached", "Median, cached", 0.02),
        ("seconds", "Median, not cached", 0.02),
        ("first", "First after a run", 0.1),
    )
    for field, name, limit in targets:
        small, large = (
            [row[field] for row in results.find_rows("lookup", case)]
            for case in (small_case, large_case)
        )
        measured = f"{1000 * max(large):.0f} ms"
        yield _format_verdict(
            f"{name}, slowest look-up", f"under {1000 * limit:.0f} ms", measured, max(large) < limit
        )
        growth = sum(large) / sum(small) - 1
        yield _format_verdict(
            f"{name}, from {small_case} to {large_case}",
            "within 25%",
            f"{growth:+.0%}",
            abs(growth) <= 0.25,
        )


def _list_kernel_results(results: Results) -> Iterator[Line]:
    for name in results.list_cases("final"):
        ours = ("final", name, "ours")
        peer = ("final", name, results.get_peer(name))
        qualities = (
            _format_number(results.get_median("modularity", *key), 4) for key in (ours, peer)
        )
        yield (
            *(name, results.format_seconds(*ours), peer[2], results.format_seconds(*peer)),
            " ".join(qualities).strip(),
            _format_number(results.get_median("first call", "screening", name, "ours"), 2),
        )
    for name in results.list_cases("threads"):
        quality = _format_number(results.get_median("modularity", "threads", name), 4)
        yield f"communities, {name}", results.format_seconds("threads", name), "", "", quality, ""


def _list_build_times(results: Results) -> Iterator[Line]:
    """Yield each library's time to build the graphs that its kernels needed."""
    rows = results.find_rows("final")
    for contender in dict.fromkeys(row["contender"] for row in rows):
        yield (
            contender,
            _format_number(
                sum(row.get("build", 0) for row in rows if row["contender"] == contender), 1
            ),
        )


def _format_number(value: float, digits: int) -> str:
    return f"{value:.{digits}f}" if not math.isnan(value) else ""
