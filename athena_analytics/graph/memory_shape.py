"""The shape of a memory: a small, sparse graph in which one speaker has many of the edges."""

from athena_analytics.graph.types import Counts, Mask

# A smaller star is more often one subject than several.
MIN_MEMORY_SIZE = 16
# The time to find the most similar names is quadratic in the size.
MAX_MEMORY_SIZE = 20_000
# In a denser component, the edges suffice.
MAX_PAIRS_PER_VERTEX = 2
MIN_SPEAKER_FRACTION = 0.2  # Of the component's vertices, as neighbours of one vertex.


def has_memory_density(sizes: Counts, entry_counts: Counts) -> Mask:
    """Return whether components with these `sizes` and matrix `entry_counts` can be memories."""
    has_size = (sizes >= MIN_MEMORY_SIZE) & (sizes <= MAX_MEMORY_SIZE)
    return has_size & (entry_counts <= 2 * MAX_PAIRS_PER_VERTEX * sizes)
