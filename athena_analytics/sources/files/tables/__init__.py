"""Graphs in tables: an edge table with a row for each edge, and an optional vertex table."""
