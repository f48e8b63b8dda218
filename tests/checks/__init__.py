"""Checks as each gateway sends them. `tests/gateways` has the real programs."""
