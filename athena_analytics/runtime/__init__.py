"""Execution support: kernel compilation, threads, DuckDB, resource limits and file systems."""
