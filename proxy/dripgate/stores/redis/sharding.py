"""Finds out whether one address hides several shards, as a proxy or a hosted Redis may.

Some refuse a script whose keys are in different slots. Others run it on the first key's shard,
where the other keys' state would be lost to every call that starts with another key.
"""

from redis.exceptions import ResponseError

from dripgate.stores.redis import wire
from dripgate.stores.redis.connection import RedisConnection
from dripgate.stores.redis.key_names import KeyNames

# Two shards would have all of these on one of them once in 30,000 times.
PROBED_TAGS = 16


async def hides_shards(connection: RedisConnection, names: KeyNames) -> bool:
    """Writes keys of several slots in one script, then looks for each by itself."""
    keys = [names.shard_probe(tag) for tag in range(PROBED_TAGS)]
    try:
        await connection.run(wire.script(wire.lua("shard_probe")), (keys, ()))
    except ResponseError:
        # Proxies word their refusals as they like. Any other trouble fails a lone key too.
        await connection.run(wire.script(wire.lua("shard_probe")), (keys[:1], ()))
        return True
    reads = connection.client.pipeline(transaction=False)
    for key in keys:
        reads.get(key)
    return None in await reads.execute()
