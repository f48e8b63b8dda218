-- State: start_ms, current, previous.
return {
  charge = function(state, cost, limit, window_ms)
    if state[1] and is_ahead(state[1] - floor(window_ms / limit)) then
      state = { now_ms, 0, max(0, min(state[2], limit) - cost) }
    end
    local stored_start_ms, current, previous = state[1] or 0, state[2] or 0, state[3] or 0
    local start_ms = floor(max(now_ms, stored_start_ms) / window_ms) * window_ms
    if stored_start_ms < start_ms then
      current, previous = 0, stored_start_ms >= start_ms - window_ms and current or 0
    end
    local in_view_ms = min(window_ms, start_ms + window_ms - now_ms)
    local fits = previous * in_view_ms <= (limit - current - cost) * window_ms
    return { start_ms, current + cost, previous }, start_ms + 2 * window_ms, fits
  end,

  refund = function(state, charged, cost, _, window_ms)
    local returned = state[1] == charged[1] and cost or 0
    return { state[1], max(0, state[2] - returned), state[3] }, state[1] + 2 * window_ms
  end,
}
