-- Enters bans in the sorted set KEYS[1], for operators to see. ARGV is pairs of an end and an entry.
-- Nothing is enforced from this list, so past its bound it may drop those that end first.
local MOST = 10000
redis.call('ZADD', KEYS[1], unpack(ARGV))
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', string.format('%d', now_ms))
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -MOST - 1)
local last = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')
if last[2] then
  redis.call('PEXPIRE', KEYS[1], string.format('%d', last[2] - now_ms + SLACK_MS))
end
