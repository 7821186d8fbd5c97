"""The ArangoDB HTTP client, and the `Source` that reads a graph through it."""
