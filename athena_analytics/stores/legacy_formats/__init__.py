"""Readers that convert results in legacy storage formats to the current tables."""
