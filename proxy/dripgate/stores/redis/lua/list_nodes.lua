-- The nodes in the sorted set KEYS[1] whose last heartbeat still counts.
local nodes, entries = {}, redis.call('ZRANGE', KEYS[1], 0, -1, 'WITHSCORES')
for at = 1, #entries, 2 do
  if tonumber(entries[at + 1]) > now_ms then
    nodes[#nodes + 1] = entries[at]
  end
end
return nodes
