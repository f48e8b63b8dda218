-- State: spent_grains, grains_per_token, last_ms.

local function owed(state, at_ms, count, period_ms)
  local spent_grains = state[1] or 0
  if spent_grains > 0 and state[2] ~= period_ms then
    spent_grains = min(ceil(spent_grains / state[2]) * period_ms, MAX_EXACT)
  end
  return max(0, spent_grains - (at_ms - (state[3] or 0)) * count)
end

local function charge(state, cost, count, period_ms, capacity, max_wait_ms)
  local most_grains, debt_grains = capacity * period_ms + max_wait_ms * count, 0
  if is_ahead(state[3]) then
    local spent_grains = owed(state, state[3], count, period_ms)
    debt_grains = max(0, spent_grains - most_grains)
    state = { max(0, spent_grains - debt_grains - cost * period_ms), period_ms, now_ms }
  end
  local at_ms = max(now_ms, state[3] or 0)
  local spent_grains = owed(state, at_ms, count, period_ms) + cost * period_ms
  local fits = spent_grains <= most_grains
  spent_grains = spent_grains + debt_grains
  return { spent_grains, period_ms, at_ms }, at_ms + ceil(spent_grains / count), fits
end

return {
  charge = charge,
  tallies_refunds = true,

  surcharge = function(state, cost, count, period_ms, capacity, max_wait_ms)
    local as_is = charge(state, 0, count, period_ms, capacity, max_wait_ms)
    local spent_grains, at_ms = min(as_is[1] + cost * period_ms, MAX_EXACT), as_is[3]
    return { spent_grains, period_ms, at_ms }, at_ms + ceil(spent_grains / count)
  end,

  refund = function(state, charged, cost, count, period_ms, _, _, kept, others)
    local last_ms = state[3]
    local rest_grains = max(kept * period_ms, charged[1] - (cost + others) * period_ms)
    local refilled_grains = max(0, (last_ms - charged[3]) * count - rest_grains)
    local returned_grains = max(0, cost * period_ms - refilled_grains)
    local spent_grains = max(0, owed(state, last_ms, count, period_ms) - returned_grains)
    return { spent_grains, period_ms, last_ms }, last_ms + ceil(spent_grains / count)
  end,
}
