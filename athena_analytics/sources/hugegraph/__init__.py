"""Reading of graphs from Apache HugeGraph over its HTTP API."""
