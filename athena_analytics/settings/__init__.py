"""Validated settings, with one module for each component, so a process validates only its own.

A setting is declared once, as a field of a pydantic model. Its environment variable and its Python
keyword are derived from the field's name. A `Flag` in the annotation of a field of `JobSettings`
makes it a flag of `run` as well.
"""
