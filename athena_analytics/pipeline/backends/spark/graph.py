"""The graph in the staging directory, with the same vertex positions as in the `local` back end."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from athena_analytics.analysis.previous import PreviousEntities
from athena_analytics.graph.arrays import Array
from athena_analytics.graph.views import compute_weight_unit
from athena_analytics.pipeline.backends.backend import GraphCounts
from athena_analytics.pipeline.backends.spark.cluster import Cluster
from athena_analytics.pipeline.backends.spark.entries import Entries
from athena_analytics.pipeline.backends.spark.matrix import StagedMatrix, build_matrix
from athena_analytics.pipeline.backends.spark.tables import StagedTable, VertexTable
from athena_analytics.pipeline.loading.aliases import Aliases

NUMBERING_ACTIVITY = "numbering the graph"


@dataclass(frozen=True)
class StagedGraph:
    """The graph of the current run, without dangling edges, and the previous run's entities.

    Attributes:
        vertices: The `VERTICES` columns, `scope`, each id's `hash`, and the stages' attributes.
        collections: The sorted names of the vertex collections, or empty if they are not reported.
        edges: The `EDGES` columns with the positions `source` and `target` instead of ids, and the
            stages' attributes.
        counts: The size and the checksums of the graph.
        stored_entities: Shard s has the `STORED_ENTITIES` rows whose ids sort into shard s of
        `vertices`.
        is_first_run: Whether the store is empty.
        aliases: The vertices that have aliases, and their representatives.
        weights: The `weight` of each row of `edges`, decayed to `weights_as_of`.
        max_weight: The maximum of `weights`.
        weights_as_of: The timestamp to which the weights are decayed, or None without decay.
    """

    vertices: VertexTable
    collections: list[str]
    edges: StagedTable
    counts: GraphCounts
    stored_entities: StagedTable
    is_first_run: bool
    aliases: Aliases
    weights: StagedTable
    max_weight: float
    weights_as_of: float | None = None

    @property
    def unit(self) -> float:
        """The factor by which the undirected matrix divides the weights."""
        return compute_weight_unit(np.array([self.max_weight]))

    def read_entries(self, shard: int) -> Entries:
        """Return the edges of `shard`, with sources as rows and targets as columns."""
        source, target = self.edges.read_columns(shard, "source", "target")
        return Entries(source, target, self.weights.read_column(shard, "weight"))

    def get_alias_column(self, vertices: Array) -> pa.Array:
        """Return `alias_of` for `vertices`: each one's representative, or null without aliases."""
        positions, representatives = map(pa.array, self.aliases)
        return representatives.take(pc.index_in(vertices, positions))

    def resolve_aliases(self, vertices: Array) -> Array:
        """Return, for each of `vertices`, the lowest position among itself and its aliases."""
        representatives = pc.coalesce(self.get_alias_column(vertices), pa.array(vertices))
        return np.asarray(representatives, np.int32)

    def look_up_vertices(self, vertices: Array) -> pa.Table:
        """Return the columns `_id`, `name`, `statements`, `scope` and `alias_of` for `vertices`."""
        rows = self.vertices.look_up_rows(vertices, "_id", "name", "statements", "scope")
        return rows.append_column("alias_of", self.get_alias_column(vertices))

    def read_previous_result(self, shard: int) -> PreviousEntities:
        """Return the stored entities, aligned with the vertices of `shard`."""
        return PreviousEntities.from_rows(
            self.stored_entities.read_shard(shard),
            self.vertices.read_shard(shard),
            is_first_run=self.is_first_run,
        )

    def build_undirected_matrix(self, cluster: Cluster) -> StagedMatrix:
        """Stage the distributed equivalent of `NumberedGraph.undirected` on `cluster`."""

        def produce_entries(shard: int) -> Entries:
            edges = self.read_entries(shard)
            edges = edges._replace(weight=(edges.weight / self.unit).astype(np.float32))
            return edges.select_entries(edges.row != edges.column).append_transpose()

        return build_matrix(
            cluster,
            NUMBERING_ACTIVITY,
            self.counts.vertex_count,
            self.edges.shard_count,
            produce_entries,
        )
