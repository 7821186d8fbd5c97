"""Graphs in files. `formats.py` lists the formats, and `source.py` defines their `Source`."""
