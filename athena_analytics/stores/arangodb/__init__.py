"""The `RunLog` and `ResultStore` in ArangoDB. Only the modules that handle batches import Arrow."""
