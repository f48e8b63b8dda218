"""Expiring records that every worker, and every node of a fleet, holds a copy of.

A request reads them from its own process's `table`. The processes of a node pass changes through a
`journal` file, which also keeps them over a restart. Nodes pass them through a `redis_log`.

Of two versions of a record the later wins, and a removal is a version too. So copies agree whatever
the order in which changes arrive, and however often. Nothing here knows what a record means.
"""
