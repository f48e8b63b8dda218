"""Fuzzes the native reader and writer of heads. `python -m tests.native` makes a long run."""
