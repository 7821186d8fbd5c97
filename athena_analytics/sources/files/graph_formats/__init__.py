"""Formats that are parsed entirely in memory, and then read as an edge table and a vertex table."""
