"""The HTTP API of Apache HugeGraph's Vermeer."""
