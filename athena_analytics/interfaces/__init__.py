"""The external interfaces: the CLI, the Python API, the servers, the report and the export."""
