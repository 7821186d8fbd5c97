"""Guarded propagation on a graph that does not fit one task. docs/spark.md describes the method."""
