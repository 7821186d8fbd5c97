"""The in-memory graph: ids are mapped to integers once, and sparse views are built on demand."""
