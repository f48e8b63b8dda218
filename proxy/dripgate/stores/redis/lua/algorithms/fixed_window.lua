-- State: start_ms, count.

local function charge(state, cost, limit, window_ms)
  if state[1] and is_ahead(state[1] - floor(window_ms / limit)) then
    state = { now_ms, max(0, min(state[2], limit) - cost) }
  end
  local stored_start_ms = state[1] or 0
  local start_ms = floor(max(now_ms, stored_start_ms) / window_ms) * window_ms
  local count = (stored_start_ms >= start_ms and state[2] or 0) + cost
  return { start_ms, count }, start_ms + window_ms, count <= limit
end

return {
  charge = charge,

  surcharge = function(state, cost, limit, window_ms)
    local as_is, expiry_ms = charge(state, 0, limit, window_ms)
    return { as_is[1], min(as_is[2] + cost, MAX_EXACT) }, expiry_ms
  end,

  refund = function(state, charged, cost, _, window_ms)
    local returned = state[1] == charged[1] and cost or 0
    return { state[1], max(0, state[2] - returned) }, state[1] + window_ms
  end,

  period = function(state, _, window_ms)
    return state[1], state[1] + window_ms, state[1] + 2 * window_ms
  end,
}
