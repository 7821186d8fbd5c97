"""The back ends, each of which computes a run's result from a `Source`."""
