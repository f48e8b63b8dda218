"""Counts, the access log and the error log. All are bounded, and none blocks the event loop."""
