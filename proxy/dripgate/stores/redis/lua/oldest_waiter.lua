-- The twin of `limits/slot_attempt.py`, whose `lua_numbers` are the limit, 1, and the wait so far.
-- State: the waiter's worker, its cost, since when it waits, and when it last tried.

local OLDEST_WAITER_MS = 250

-- Notes the try, and returns how many slots it must leave free. `total` includes its own.
local function slots_kept(key, charge, total)
  local worker, oldest, since_ms = tonumber(ARGV[2]), load(key), now_ms - charge.c
  if charge.a == 0 or not oldest then return 0 end
  local is_live = oldest[4] and math.abs(now_ms - oldest[4]) < OLDEST_WAITER_MS
  if is_live and oldest[1] ~= worker and oldest[3] <= since_ms then return oldest[2] end
  if total > charge.a then
    keep(key, { worker, charge.cost, since_ms, now_ms }, now_ms + OLDEST_WAITER_MS)
  elseif oldest[1] == worker then
    keep(key, {}, now_ms)
  end
  return 0
end
