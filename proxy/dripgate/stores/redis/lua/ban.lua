-- The twin of `limits/ban.py`.
-- State: until_ms, count, then the starts of up to eight runs of refusals.

local function count_refusal(state, after, within_ms, for_ms)
  local RUNS = 8
  local run_length = max(1, ceil((after - 1) / RUNS))
  local counted, count, latest_ms = { 0, 0 }, state[2] or 0, now_ms
  for at = 3, #state do
    if now_ms - state[at] < within_ms and not is_ahead(state[at]) then
      counted[#counted + 1], latest_ms = state[at], max(latest_ms, state[at])
    else
      count = count - run_length
    end
  end
  local runs = #counted - 2
  count = runs > 0 and max(runs, count) or 0

  if count + 1 >= after then
    return { now_ms + for_ms, 0 }, now_ms + for_ms
  end
  if count >= runs * run_length and runs < RUNS then
    counted[#counted + 1] = latest_ms
  end
  counted[2] = count + 1
  return counted, counted[#counted] + within_ms
end

-- Returns whether the request is still admitted, when the key's ban ends, and whether it just began.
local function apply_ban(key, state, charge, admitted)
  local until_ms = state[1] or 0
  if is_ahead(until_ms - charge.for_ms) then
    until_ms = now_ms + charge.for_ms
    keep(key, { until_ms, 0 }, until_ms)
  end
  if until_ms > now_ms then return false, until_ms, false end
  if admitted or charge.dry_run or charge.may_wait then return admitted, until_ms, false end
  local counted, expiry_ms = count_refusal(state, charge.after, charge.within_ms, charge.for_ms)
  keep(key, counted, expiry_ms)
  return false, counted[1], counted[1] > 0
end
