"""Plumbing that knows nothing of crowds."""
