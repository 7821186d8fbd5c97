"""Indexes over one partition. Each is built by the first query that needs it."""
