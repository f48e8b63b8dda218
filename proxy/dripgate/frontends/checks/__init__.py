"""Deciding for another gateway, which asks in an HTTP request of its own: a check."""
