"""The MCP server, which offers each query as a read-only tool."""
