"""Read-only queries on a stored result. `catalogue.py` lists them."""
