-- Enters an outage, ARGV[1], that ended at ARGV[2] in the sorted set KEYS[1], for ARGV[3] ms.
local MOST = 10000
redis.call('ZADD', KEYS[1], ARGV[2], ARGV[1])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -MOST - 1)
redis.call('PEXPIRE', KEYS[1], ARGV[3])
