-- Enters the node ARGV[1] in the sorted set KEYS[1] for ARGV[2] ms, and counts those present.
local until_ms = now_ms + ARGV[2]
redis.call('ZADD', KEYS[1], string.format('%d', until_ms), ARGV[1])
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now_ms))
-- These were entered before the clock was set back.
redis.call('ZREMRANGEBYSCORE', KEYS[1], string.format('(%d', until_ms + 1000), '+inf')
redis.call('PEXPIRE', KEYS[1], ARGV[2] + SLACK_MS)
return redis.call('ZCARD', KEYS[1])
