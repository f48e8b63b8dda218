"""Where state lives.

`store` defines the one interface. `local` keeps zones in shared memory and `redis` in Redis.
`fleet_store` combines the two, and decides when Redis fails.
"""
