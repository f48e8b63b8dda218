-- One step through the book KEYS[1], from the cursor ARGV[1], and the time.
local found = redis.call('HSCAN', KEYS[1], ARGV[1], 'COUNT', 500)
return { now_ms, found[1], found[2] }
