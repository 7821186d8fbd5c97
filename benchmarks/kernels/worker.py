"""Runs each library in its own process, which caches its graphs and can be killed on a timeout."""

import importlib
import multiprocessing
import time
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.generate import PlantedGraph, generate_planted_graph

MODULES = {
    "ours": "ours",
    "NetworKit": "with_networkit",
    "igraph": "with_igraph",
    "SciPy": "with_scipy",
}


def import_contender(library: str) -> Any:
    return importlib.import_module(f"benchmarks.kernels.{MODULES[library]}").Contender


class Worker:
    """A process that runs one library on one saved graph. It starts on first use."""

    def __init__(self, library: str, file: Path, threads: int) -> None:
        self._arguments = library, file, threads
        self._process: Any = None

    def run(self, kernel: str, timeout_seconds: float) -> dict[str, Any]:
        """Run `kernel`, and return `seconds` and `answer`, or `error`.

        If it exceeds `timeout_seconds`, which excludes set-up, return that as `over`.
        """
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, child_pipe = context.Pipe()
            self._process = context.Process(
                target=_serve_requests, args=(child_pipe, *self._arguments)
            )
            self._process.start()
            child_pipe.close()
        try:
            self._pipe.send(kernel)
            outcome = self._pipe.recv()
            if "error" not in outcome:
                outcome |= (
                    self._pipe.recv()
                    if self._pipe.poll(timeout_seconds)
                    else {"over": timeout_seconds}
                )
        except EOFError:
            outcome = {"error": "its process died"}
        if "answer" not in outcome:
            self.close()
        return outcome

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def _serve_requests(pipe: Connection, library: str, file: Path, threads: int) -> None:
    def report_start() -> None:
        pipe.send({"build": time.perf_counter() - request_time, "first call": first_call})

    contender = import_contender(library)(PlantedGraph.load(file), threads, report_start)
    warm_up_contender = import_contender(library)(
        generate_planted_graph(2000, 20_000), threads, lambda: None
    )
    while True:
        kernel = pipe.recv()
        try:
            # A small graph first, so that compilation and imports are timed separately.
            start = time.perf_counter()
            _run_kernel(warm_up_contender, kernel)
            request_time = time.perf_counter()
            first_call = request_time - start
            result = _run_kernel(contender, kernel)
            pipe.send({"seconds": contender.seconds, "answer": result})
        except Exception as error:
            pipe.send({"error": f"{type(error).__name__}: {error}"})


def _run_kernel(contender: Any, kernel: str) -> Any:
    method = getattr(contender, f"run_{kernel}", None)
    return method() if method else contender.run_stage(kernel)
