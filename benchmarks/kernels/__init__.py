"""Compares single algorithms with the same algorithms in other libraries."""
