"""Storage in a state file: one SQLite database in WAL mode."""
