-- State: level_milli, last_ms.

local function drain_ms(level_milli, count, period_ms)
  return ceil(level_milli * period_ms / (count * 1000))
end

return {
  charge = function(state, cost, count, period_ms, burst)
    if is_ahead(state[2]) then
      state = { max(0, min(state[1], (burst + 1) * 1000) - cost * 1000), now_ms }
    end
    local last_ms = state[2] or 0
    local drained_milli = floor(max(0, now_ms - last_ms) * count * 1000 / period_ms)
    local level_milli = max(0, (state[1] or 0) - drained_milli) + cost * 1000
    last_ms = max(now_ms, last_ms)
    local expiry_ms = last_ms + drain_ms(level_milli, count, period_ms)
    return { level_milli, last_ms }, expiry_ms, level_milli <= (burst + 1) * 1000
  end,

  refund = function(state, charged, cost, count, period_ms)
    local drained_milli = ceil(max(0, state[2] - charged[2]) * count * 1000 / period_ms)
    local level_milli = max(0, state[1] - max(0, cost * 1000 - drained_milli))
    return { level_milli, state[2] }, state[2] + drain_ms(level_milli, count, period_ms)
  end,
}
