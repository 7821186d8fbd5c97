"""The engine: a server that keeps graphs in memory and implements the GAE and Vermeer APIs."""
