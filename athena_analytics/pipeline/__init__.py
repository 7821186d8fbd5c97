"""One run from its lease to its final record, and the verification of its stored result."""
