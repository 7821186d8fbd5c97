"""Effective closeness: the mean shortest-path length, estimated with cardinality sketches.

Kang, Papadimitriou, Sun and Tong, "Centralities in Large Networks: Algorithms and Observations",
2011. The sketch is from Flajolet, Fusy, Gandouet and Meunier, "HyperLogLog: The Analysis of a
Near-Optimal Cardinality Estimation Algorithm", 2007.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from athena_analytics.algorithms.catalogue.centrality import EffectiveClosenessParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import compute_row_sums, get_adjacency
from athena_analytics.algorithms.support.sampling import compute_seeded_hashes
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Adjacency, Hashes, Mask, Scores
from athena_analytics.runtime.compilation import kernel, leaf_kernel, prefetch
from athena_analytics.runtime.parallel import run_ranges
from athena_analytics.runtime.progress import Progress

_NEGATIVE_POWERS_OF_TWO = 0.5 ** np.arange(64)
_RANK_BITS = 48  # The high bits of a hash, whose leading zeros are counted.
# Linear counting replaces a raw estimate of up to this multiple of the register count.
_LINEAR_COUNTING_FACTOR = 2.5


class _Sketches(NamedTuple):
    """The sketches after one round.

    Attributes:
        registers: Shape (n, 2 ** precision). One sketch per vertex.
        is_changed: Shape (n,). Whether the round changed the vertex's sketch.
    """

    registers: NDArray[np.uint8]
    is_changed: Mask


def compute_effective_closeness(
    graph: NumberedGraph, params: EffectiveClosenessParams, progress: Progress
) -> StageResult:
    """Estimate the mean number of edges on the shortest paths of each vertex of `graph`.

    After round r, the sketch of v estimates N(r, v), the number of vertices within r edges:

        effective_closeness(v) = sum over r of r * (N(r, v) - N(r - 1, v)) / (N(last, v) - 1)

    The vertices at distance 1 are counted exactly, and a vertex without a path scores 0. Weights
    are ignored. Each round takes O(m) merges, and there are about as many rounds as edges on the
    longest shortest path, up to `params.max_rounds`.
    """
    progress("effective_closeness")
    view = get_adjacency(graph, params.direction, simple=True)
    vertex_count = graph.vertex_count
    previous = _initialise_sketches(compute_seeded_hashes(graph, params.seed), params.precision)
    current = _Sketches(np.empty_like(previous.registers), np.empty(vertex_count, np.bool_))
    cardinalities = np.zeros(vertex_count)
    increments = np.empty(vertex_count)
    reach_counts = compute_row_sums(view)
    total_distances = reach_counts.copy()

    def merge_range(start: int, stop: int, _thread: int) -> None:
        progress("effective_closeness", round_index)
        _merge_sketches(view, previous, current, cardinalities, increments, start, stop)

    # One extra round detects whether `max_rounds` excluded a path.
    for round_index in range(params.max_rounds + 1):
        run_ranges(merge_range, vertex_count)
        converged = not current.is_changed.any() and (round_index > 0 or not len(view.indices))
        if converged or round_index == params.max_rounds:
            break
        if round_index > 0:
            reach_counts += increments
            total_distances += (round_index + 1) * increments
        previous, current = current, previous
    columns = {
        "effective_closeness": pa.array(total_distances / np.maximum(reach_counts, 1)),
        "effective_closeness_reached": pa.array(np.minimum(reach_counts, vertex_count - 1)),
    }
    pair_count = float(reach_counts.sum())
    mean_distance = float(total_distances.sum()) / pair_count if pair_count else None
    summary = {"pairs": round(pair_count), "mean": mean_distance}
    return StageResult(columns, round_index, converged, summary)


def _initialise_sketches(hashes: Hashes, precision: int) -> _Sketches:
    """Return one sketch for each of `hashes`, which contains only that hash.

    The low `precision` bits select the register. Its value is 1 plus the number of leading zeros.
    """
    register_count = 1 << precision
    registers = np.zeros((len(hashes), register_count), np.uint8)
    _, bit_lengths = np.frexp((hashes >> np.uint64(64 - _RANK_BITS)).astype(np.float64))
    register_indices = hashes & np.uint64(register_count - 1)
    registers[np.arange(len(hashes)), register_indices] = _RANK_BITS + 1 - bit_lengths
    return _Sketches(registers, np.ones(len(hashes), np.bool_))


@kernel
def _merge_sketches(
    view: Adjacency,
    previous: _Sketches,
    current: _Sketches,
    cardinalities: Scores,
    increments: Scores,
    start: int,
    stop: int,
) -> None:
    """Set each sketch of `current` in [`start`, `stop`) to its union with its neighbours' sketches.

    The union is the register-wise maximum in `previous`. `cardinalities` receives the new
    estimates, which never decrease, and `increments` their change.
    """
    indptr, indices, _ = view
    old_registers = previous.registers
    new_registers = current.registers
    register_count = old_registers.shape[1]
    for v in range(start, stop):
        if previous.is_changed[v]:  # Otherwise the row from two rounds ago is still valid.
            for i in range(register_count):
                new_registers[v, i] = old_registers[v, i]
        has_changed_neighbour = False
        for e in range(indptr[v], indptr[v + 1]):
            u = indices[e]
            prefetch(
                old_registers, register_count * np.int64(indices[min(e + 8, len(indices) - 1)])
            )
            if previous.is_changed[u]:
                has_changed_neighbour = True
                for i in range(register_count):
                    new_registers[v, i] = max(new_registers[v, i], old_registers[u, i])
        is_changed = False
        for i in range(register_count if has_changed_neighbour else 0):
            is_changed |= new_registers[v, i] != old_registers[v, i]
        estimate = _estimate_cardinality(new_registers[v]) if is_changed else 1.0
        cardinality = max(cardinalities[v], estimate)
        current.is_changed[v] = is_changed
        increments[v] = cardinality - cardinalities[v]
        cardinalities[v] = cardinality


@leaf_kernel
def _estimate_cardinality(registers: NDArray[np.uint8]) -> float:
    """Return the HyperLogLog estimate for the k `registers` of one sketch.

    It is alpha * k**2 / sum(2 ** -register), or k * log(k / zero registers) for a small set.
    """
    register_count = len(registers)
    zero_count = 0
    harmonic_sum = 0.0
    for value in registers:
        zero_count += value == 0
        harmonic_sum += _NEGATIVE_POWERS_OF_TWO[value]
    alpha = 0.7213 / (1 + 1.079 / register_count)  # The paper's bias correction.
    raw_estimate = alpha * register_count * register_count / harmonic_sum
    if zero_count and raw_estimate <= _LINEAR_COUNTING_FACTOR * register_count:
        return register_count * math.log(register_count / zero_count)
    return raw_estimate
