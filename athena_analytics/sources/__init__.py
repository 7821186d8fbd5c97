"""Sources from which a run reads its graph: files, ArangoDB, HugeGraph and memory."""
