-- Every node decides on this one clock, read once a call.
local time = redis.call('TIME')
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)

-- A value outlives its meaning by this much, in case the clock steps back.
local SLACK_MS = 1000
