-- Removes entries from the log of records, KEYS[1]. ARGV is a count, then that many scores.
for at = 1, tonumber(ARGV[1]) do
  redis.call('ZREMRANGEBYSCORE', KEYS[1], ARGV[at + 1], ARGV[at + 1])
end
