"""Plots a benchmark run: the whole job's time and memory, and the kernels' speed-ups."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.kernels.comparison import KERNEL_TARGETS
from benchmarks.report import RUN_KINDS, Results

_CONTENDERS = (*RUN_KINDS, "expert", "usual")
_COLOURS = ("#0b5cad", "#6aaee8", "#e08a1e", "#8a8a8a")
_LABELS = ("ours, first night", "ours, 1% changed", "expert's script", "usual script")


def draw_results(results: Results, path: Path) -> None:
    figure = Figure((11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["seconds", "kernels"], ["peak", "kernels"]])
    _draw_job_panel(axes["seconds"], results, "seconds", 1, "The whole job: seconds")
    _draw_job_panel(axes["peak"], results, "peak", 1e6, "The whole job: peak memory in MB")
    axes["seconds"].legend(frameon=False, fontsize="small")
    if results.list_cases("final"):
        _draw_kernel_panel(axes["kernels"], results)
    else:
        axes["kernels"].set_visible(False)
    for panel in axes.values():
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _draw_job_panel(axes: Axes, results: Results, field: str, unit: float, title: str) -> None:
    for i, (contender, colour, label) in enumerate(
        zip(_CONTENDERS, _COLOURS, _LABELS, strict=True)
    ):
        values = [
            results.get_median(field, "job", size, contender) / unit for size in results.sizes
        ]
        positions = [index + (i - 1.5) * 0.21 for index in range(len(values))]
        bars = axes.bar(positions, values, 0.2, color=colour, label=label)
        axes.bar_label(bars, fmt="{:.1f}" if unit == 1 else "{:.0f}", fontsize="small")
    axes.set_xticks(range(len(results.sizes)), results.sizes)
    axes.margins(y=0.1)
    axes.set_title(title, loc="left")


def _draw_kernel_panel(axes: Axes, results: Results) -> None:
    names = results.list_cases("final")
    labels = [f"{name} ({results.get_peer(name)})" for name in names]
    ratios = [
        results.get_median("seconds", "final", name, results.get_peer(name))
        / results.get_median("seconds", "final", name, "ours")
        for name in names
    ]
    bars = axes.barh(labels, ratios, color=_COLOURS[0])
    axes.bar_label(bars, fmt="{:.1f}", fontsize="small", padding=2)
    axes.plot(
        [KERNEL_TARGETS[name] for name in names], labels, "|", color=_COLOURS[2], ms=14, mew=2
    )
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_title(f"Kernels, on {results.sizes[-1]}", loc="left")
    axes.set_xlabel("Times as fast as the fastest peer; the mark is the target")
