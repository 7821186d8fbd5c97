"""Our stages, called through the catalogue as a run calls them."""

from functools import cached_property

import numpy as np

from athena_analytics.algorithms.catalogue import parse_stage_request
from athena_analytics.algorithms.communities import find_communities
from athena_analytics.analysis.vertex_metrics import VertexMetrics, measure_vertices
from athena_analytics.graph.graph import NumberedGraph
from athena_analytics.runtime.parallel import use_threads
from athena_analytics.runtime.progress import ignore_progress
from benchmarks.kernels.base import SAMPLE_SIZES, BaseContender

_STAGES_WITH_SOURCE = ("personalized_pagerank", "bfs", "sssp", "jaccard")
# Defaults, except where the peers compute something else.
_PARAMS = {
    "leiden": {"passes": 2},
    "betweenness": {"k": SAMPLE_SIZES["betweenness"]},
    "closeness": {"k": SAMPLE_SIZES["closeness"], "wf_improved": False},
    "apsp": {"k": SAMPLE_SIZES["apsp"], "direction": "in"},
}


class Contender(BaseContender):
    def run_stage(self, name: str) -> np.ndarray:
        source = (
            {"source": self.graph.ids[self.source].as_py()} if name in _STAGES_WITH_SOURCE else {}
        )
        request = parse_stage_request(name, _PARAMS.get(name, {}) | source)
        graph = self._graph_with_views
        with use_threads(self.threads), self.measure_time():
            result = request.stage.run(graph, request.params, ignore_progress)
        column = result.columns[name]
        if not isinstance(column[0].as_py(), int | float | None):
            column = column.dictionary_encode().indices
        return column.to_numpy(zero_copy_only=False)

    def run_bridges(self) -> np.ndarray:
        view = self._graph_with_views.undirected
        with use_threads(self.threads), self.measure_time():
            paths = self.planted.topics[None]
            result = VertexMetrics.allocate_arrays(paths)
            measure_vertices(view, 1.0, paths, np.diff(view.indptr), result, range(paths.shape[1]))
            return result.bridge_score

    def run_one_thread(self) -> np.ndarray:
        return self._find_communities(1)

    def run_two_threads(self) -> np.ndarray:
        return self._find_communities(2)

    def _find_communities(self, threads: int) -> np.ndarray:
        graph = self._graph_with_views
        with use_threads(threads), self.measure_time():
            result = find_communities(
                graph.undirected,
                graph.hashes,
                None,
                resolution=1.0,
                max_rounds=50,
                progress=ignore_progress,
            )
        return result.membership

    @cached_property
    def _graph_with_views(self) -> NumberedGraph:
        with use_threads(self.threads):
            for view in ("hashes", "undirected", "outgoing", "incoming", "simple_outgoing"):
                getattr(self.graph, view)
        return self.graph
