"""HITS: hub and authority scores.

Kleinberg, "Authoritative Sources in a Hyperlinked Environment", 1999.
"""

import math
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from athena_analytics.algorithms.catalogue.fields import Direction
from athena_analytics.algorithms.catalogue.ranks import HitsParams
from athena_analytics.algorithms.catalogue.stage import StageResult
from athena_analytics.algorithms.support.directions import get_adjacency
from athena_analytics.algorithms.support.iteration import compute_norm, iterate_until_converged
from athena_analytics.algorithms.support.matrix_vector import BlockedMatrix
from athena_analytics.algorithms.support.summaries import summarise_scores
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.graph.types import Scores
from athena_analytics.runtime.progress import Progress

_MAX_BASIS_SIZE = 16  # The number of Lanczos vectors after which the solver restarts.
# A residual of up to this fraction of the eigenvalue is rounding noise.
_RESIDUAL_NOISE_FRACTION = 1e-10


def compute_hits(graph: NumberedGraph, params: HitsParams, progress: Progress) -> StageResult:
    """Return the leading singular vectors of the adjacency matrix A of `graph`.

    They are the fixed point, up to scale, of

        authorities = transpose(A) @ hubs
        hubs = A @ authorities

    Parallel edges are summed. If the leading singular value is repeated, the result is the limit
    from uniform hub scores. If `graph` has no weight, all scores are 0. `params.tolerance` applies
    to vectors of Euclidean norm 1. O(n + m) time per round.
    """
    progress("hits")
    to_authorities = _build_matrix(graph, "out", params)
    to_hubs = _build_matrix(graph, "in", params) if graph.directed else to_authorities
    hubs = authorities = _normalise_vector(np.ones(graph.vertex_count))

    def run_power_iteration() -> float:
        nonlocal hubs, authorities
        previous_hubs = hubs
        previous_authorities = authorities
        authorities = _normalise_vector(to_authorities.multiply_vector(hubs))
        input_authorities = previous_authorities if params.variant == "pregel" else authorities
        hubs = _normalise_vector(to_hubs.multiply_vector(input_authorities))
        hub_change = compute_norm(hubs - previous_hubs, params)
        authority_change = compute_norm(authorities - previous_authorities, params)
        return max(hub_change, authority_change)

    def multiply_gram_matrix(vector: Scores) -> Scores:
        return to_authorities.multiply_vector(to_hubs.multiply_vector(vector))

    if params.variant == "lanczos":
        solver = _LanczosSolver(multiply_gram_matrix, to_authorities.multiply_vector(hubs), params)
        rounds, converged = iterate_until_converged("hits", solver.run_iteration, params, progress)
        authorities = _normalise_vector(np.maximum(solver.compute_ritz_vector(), 0))
        hubs = _normalise_vector(to_hubs.multiply_vector(authorities))
    else:
        rounds, converged = iterate_until_converged("hits", run_power_iteration, params, progress)
    if params.normalized:
        hubs = hubs / (hubs.sum() or 1)
        authorities = authorities / (authorities.sum() or 1)
    columns = {"hits": pa.array(authorities), "hits_hub": pa.array(hubs)}
    return StageResult(columns, rounds, converged, summarise_scores(graph, authorities))


class _LanczosSolver:
    """Finds the leading eigenvector of a symmetric operator, by the Lanczos method with restarts.

    The estimate is the Ritz vector in the Krylov subspace of `initial_vector`. ARPACK is not used,
    because it restarts from a random vector if the leading eigenvalue is repeated.
    """

    def __init__(
        self, apply_operator: Callable[[Scores], Scores], initial_vector: Scores, params: HitsParams
    ) -> None:
        self._apply_operator = apply_operator
        self._params = params
        self._reset_basis(initial_vector)

    def run_iteration(self) -> float:
        """Apply the operator once, and return the relative residual norm of the Ritz vector."""
        basis = self._basis
        tridiagonal = self._tridiagonal
        last = len(basis) - 1
        residual = self._apply_operator(basis[last])
        for i in range(max(last - 1, 0), last + 1):
            tridiagonal[last, i] = _compute_dot_product(residual, basis[i])
            residual -= tridiagonal[last, i] * basis[i]
        eigenvalues, eigenvectors = np.linalg.eigh(tridiagonal[: last + 1, : last + 1], UPLO="L")
        leading_value = eigenvalues[-1]
        leading_vector = eigenvectors[:, -1]
        self._coefficients = leading_vector * math.copysign(1, leading_vector[0])
        residual_norm = math.sqrt(_compute_dot_product(residual, residual))
        is_noise = residual_norm <= _RESIDUAL_NOISE_FRACTION * leading_value
        if len(basis) == _MAX_BASIS_SIZE or is_noise:
            self._reset_basis(self.compute_ritz_vector())
        else:
            basis.append(residual / residual_norm)
        ritz_residual = compute_norm(residual, self._params) * abs(leading_vector[-1])
        return float(ritz_residual / (leading_value or 1))

    def compute_ritz_vector(self) -> Scores:
        """Return the current estimate of the leading eigenvector."""
        ritz_vector = np.zeros_like(self._basis[0])
        for coefficient, basis_vector in zip(self._coefficients, self._basis, strict=False):
            ritz_vector += coefficient * basis_vector
        return ritz_vector

    def _reset_basis(self, initial_vector: Scores) -> None:
        self._basis = [_normalise_vector(initial_vector)]
        self._tridiagonal = np.zeros((_MAX_BASIS_SIZE, _MAX_BASIS_SIZE))
        self._coefficients = np.ones(1)


def _build_matrix(graph: NumberedGraph, direction: Direction, params: HitsParams) -> BlockedMatrix:
    """Return the matrix that propagates scores along the edges of `graph` in `direction`."""
    view = get_adjacency(graph, direction, weighted=params.weighted)
    # Dividing by the maximum weight keeps squared values within the range of float64.
    max_weight = view.weights.max() if len(view.weights) else 1.0
    return BlockedMatrix(view, np.full(graph.vertex_count, max_weight))


def _normalise_vector(vector: Scores) -> Scores:
    """Return `vector` scaled to Euclidean norm 1. A zero vector stays zero."""
    return vector / (math.sqrt(_compute_dot_product(vector, vector)) or 1)


def _compute_dot_product(left: Scores, right: Scores) -> float:
    """Return `left @ right` without BLAS, whose rounding depends on its thread count."""
    return float(np.einsum("i,i", left, right))
