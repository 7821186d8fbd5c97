"""Kernels and helpers that several stages share."""
