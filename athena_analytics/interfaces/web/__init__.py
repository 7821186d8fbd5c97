"""Code shared by the HTTP servers: access control, request parsing, error responses and serving."""
