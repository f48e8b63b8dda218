-- State: start_ms, current, previous.

local function charge(state, cost, limit, window_ms)
  if state[1] and is_ahead(state[1] - floor(window_ms / limit)) then
    state = { now_ms, 0, max(0, min(state[2], limit) - cost) }
  end
  local stored_start_ms, current, previous = state[1] or 0, state[2] or 0, state[3] or 0
  local start_ms = floor(max(now_ms, stored_start_ms) / window_ms) * window_ms
  if stored_start_ms < start_ms then
    current, previous = 0, stored_start_ms >= start_ms - window_ms and current or 0
  end
  local in_view_ms = min(window_ms, start_ms + window_ms - now_ms)
  -- With a debt either product may be rounded, but only far from where they are equal.
  local fits = previous * in_view_ms <= (limit - current - cost) * window_ms
  return { start_ms, current + cost, previous }, start_ms + 2 * window_ms, fits
end

return {
  charge = charge,

  surcharge = function(state, cost, limit, window_ms)
    local as_is, expiry_ms = charge(state, 0, limit, window_ms)
    return { as_is[1], min(as_is[2] + cost, MAX_EXACT), as_is[3] }, expiry_ms
  end,

  refund = function(state, charged, cost, _, window_ms)
    local start_ms, current, previous = state[1], state[2], state[3]
    if start_ms == charged[1] then
      current = max(0, current - cost)
    elseif start_ms == charged[1] + window_ms then
      previous = max(0, previous - cost)
    end
    return { start_ms, current, previous }, start_ms + 2 * window_ms
  end,
}
