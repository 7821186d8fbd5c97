"""A simulation of three people who share one dense graph with known subjects, and no owners."""
