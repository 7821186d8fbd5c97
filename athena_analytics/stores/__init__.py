"""Storage of a graph's result and run records: the interfaces, and their implementations."""
