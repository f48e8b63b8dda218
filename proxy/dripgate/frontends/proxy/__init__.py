"""Forwarding an admitted request to a backend, and its response to the client."""
