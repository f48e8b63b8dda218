-- Appends to the log of records, KEYS[1]. ARGV is a count, then that many entries.
-- Scores only rise. They follow the clock, so that a Redis which has lost some gives out none twice.
local last = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')
local score = math.max(tonumber(last[2] or 0), now_ms * 1000)
for at = 1, tonumber(ARGV[1]) do
  -- Several nodes may restore the same entry, which then keeps its place.
  redis.call('ZADD', KEYS[1], 'NX', string.format('%d', score + at), ARGV[at + 1])
end
