-- A value is a version byte, then a state as little-endian integers of 64 bits. Users keep these
-- across upgrades, so a change needs a new version and a way to read the old.
--
-- Each key is read once and written once, at the very end: a script that fails keeps its writes.
-- All numbers stay below 2^53, where Lua's are exact.

local FORMAT_VERSION = 1
-- As in `limits/rule.py`.
local MAX_EXACT = 2 ^ 53 - 1

local floor, ceil, max, min = math.floor, math.ceil, math.max, math.min
local pack, unpack_from = struct.pack, struct.unpack

-- The twin of `limits/clock_step.py`.
local function is_ahead(stored_ms)
  return (stored_ms or 0) - now_ms > 1000
end

local states, expiries_ms, changed = {}, {}, {}

-- An empty table for a key never seen, and false for a value that this version cannot read.
local function load(key)
  if states[key] == nil then
    local value, state = redis.call('GET', key), {}
    if value and (value:byte(1) ~= FORMAT_VERSION or #value % 8 ~= 1) then
      state = false
    elseif value then
      for word = 1, (#value - 1) / 8 do
        state[word] = unpack_from('<i8', value, word * 8 - 6)
      end
    end
    states[key] = state
  end
  return states[key]
end

-- From `expiry_ms` on, the key would decide like one never seen.
local function keep(key, state, expiry_ms)
  if not expiries_ms[key] then changed[#changed + 1] = key end
  states[key], expiries_ms[key] = state, expiry_ms
end

local function write_changes()
  for _, key in ipairs(changed) do
    local words = { string.char(FORMAT_VERSION) }
    for _, word in ipairs(states[key]) do
      words[#words + 1] = pack('<i8', word)
    end
    local life_ms = min(max(0, expiries_ms[key] - now_ms) + SLACK_MS, MAX_EXACT)
    redis.call('SET', key, table.concat(words), 'PX', string.format('%d', life_ms))
  end
end

-- Each file in `algorithms/` is the twin of a module in `limits`. It gets that rule's `lua_numbers`
-- as `a`, `b`, `c` and `d`, and returns a table of:
--   charge(state, cost, a, b, c, d)                 the charged state, its expiry, whether it fits
--   reserve(state, cost, a, b, c, d)                the same, only if a reservation differs
--   surcharge(state, cost, a, b, c, d)              the charged state and its expiry
--   refund(state, charged, cost, a, b, c, d, kept, others)
--                                                   the refunded state and its expiry
--   tallies_refunds                                 true for a bucket
--   period(state, a, b, c, d)                       for a fixed window, as `Rule.period_of`
--   read_calendar(packed, d), calendar_bytes        for a calendar window, what replaces `d`
local algorithms = {}
