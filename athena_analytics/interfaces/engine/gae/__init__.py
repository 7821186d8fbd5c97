"""The HTTP API of ArangoDB's Graph Analytics Engine (GAE)."""
