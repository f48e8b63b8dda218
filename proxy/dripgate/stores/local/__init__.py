"""Zones on this machine: hash tables in files that all workers map, each zone under one lock.

The supervisor's `folder` makes and resizes the files. A `store` opens them, as a `zone` each.
A `table` applies the rule in `eviction`. What only displays a table uses a `table_reader`.
"""
