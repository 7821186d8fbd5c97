"""The optional stages. The module `<name>` defines `compute_<name>(graph, params, progress)`.

The catalogue declares their parameters and columns. In these modules, n is the number of vertices
and m the number of edges.
"""
