-- Enters the answer ARGV[2] of the node ARGV[1] in the hash KEYS[1], which lasts ARGV[3] ms.
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
