"""Graph algorithms: community detection, and the optional stages of a run."""
