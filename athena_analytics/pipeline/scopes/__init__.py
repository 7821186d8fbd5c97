"""Incremental runs: discovery of the scopes, and analysis of those that changed."""
