"""Community detection by guarded label propagation, as described in docs/method.md."""

from athena_analytics.algorithms.communities.components import find_communities
from athena_analytics.algorithms.communities.guarded_propagation import (
    COHESION,
    Communities,
    search_level,
)
from athena_analytics.algorithms.communities.level import TOLERANCE, Level
from athena_analytics.algorithms.communities.moves import DEFAULT_STAY_BIAS

__all__ = [
    "COHESION",
    "DEFAULT_STAY_BIAS",
    "TOLERANCE",
    "Communities",
    "Level",
    "find_communities",
    "search_level",
]
