"""The admin service. Its web process never loads the graph: each run is a child process."""
