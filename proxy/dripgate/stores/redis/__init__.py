"""Zones in Redis, which hold across every node of a fleet.

`store` turns charges into jobs. A `batcher` sends the jobs that are waiting as one call of the
script in `lua/`, over a `connection`. The script judges and charges on Redis's clock, and answers
with the state that it found. From that, the rules in `limits` work out waits and remainders, so
only the arithmetic of admission exists twice.
"""
