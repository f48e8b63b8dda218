-- The nodes in the sorted set KEYS[1] whose last heartbeat still counts.
return redis.call('ZRANGEBYSCORE', KEYS[1], string.format('(%d', now_ms), '+inf')
