-- Reads the log of records, KEYS[1], from the score ARGV[1] on. ARGV[2] is the most entries.
return { now_ms, redis.call('ZRANGE', KEYS[1], ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2], 'WITHSCORES') }
