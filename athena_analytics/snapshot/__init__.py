"""A stored result as immutable Arrow tables: their schemas, encoding, catalogue and disk cache."""
