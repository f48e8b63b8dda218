-- State: level_milli, last_ms.

local function drain_ms(level_milli, count, period_ms)
  return ceil(level_milli * period_ms / (count * 1000))
end

local function with_expiry(level_milli, last_ms, count, period_ms)
  return { level_milli, last_ms }, last_ms + drain_ms(level_milli, count, period_ms)
end

local function charge(state, cost, count, period_ms, burst)
  local size_milli, debt_milli = (burst + 1) * 1000, 0
  if is_ahead(state[2]) then
    debt_milli = max(0, state[1] - size_milli)
    state = { max(0, state[1] - debt_milli - cost * 1000), now_ms }
  end
  local last_ms = state[2] or 0
  local drained_milli = floor(max(0, now_ms - last_ms) * count * 1000 / period_ms)
  local level_milli = max(0, (state[1] or 0) - drained_milli) + cost * 1000
  local fits = level_milli <= size_milli
  level_milli, last_ms = level_milli + debt_milli, max(now_ms, last_ms)
  return { level_milli, last_ms }, last_ms + drain_ms(level_milli, count, period_ms), fits
end

return {
  charge = charge,
  tallies_refunds = true,

  reserve = function(state, cost, count, period_ms, burst)
    local charged, expiry_ms, fits = charge(state, cost, count, period_ms, burst)
    local ahead_milli = charged[1] - cost * 1000
    if fits and ahead_milli > 0 and now_ms > state[2] then
      local last_ms = state[2] + drain_ms(state[1] - ahead_milli, count, period_ms)
      charged, expiry_ms = with_expiry(charged[1], last_ms, count, period_ms)
    end
    return charged, expiry_ms, fits
  end,

  surcharge = function(state, cost, count, period_ms, burst)
    local as_is = charge(state, 0, count, period_ms, burst)
    local level_milli = min(as_is[1] + cost * 1000, floor(MAX_EXACT / period_ms))
    return with_expiry(level_milli, as_is[2], count, period_ms)
  end,

  refund = function(state, charged, cost, count, period_ms, _, _, kept, others)
    local drained_milli = floor(max(0, state[2] - charged[2]) * count * 1000 / period_ms)
    local rest_milli = max(kept * 1000, charged[1] - (cost + others) * 1000)
    local returned_milli = max(0, cost * 1000 - max(0, drained_milli - rest_milli))
    return with_expiry(max(0, state[1] - returned_milli), state[2], count, period_ms)
  end,
}
