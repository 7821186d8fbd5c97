"""In-memory storage, for a run that uses no file or database."""
