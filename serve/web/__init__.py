"""The web demo and the HTTP API, in one server."""
