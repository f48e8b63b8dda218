-- State: holder, held, expiry_ms, for each worker that has a lease on the key.
--
-- A worker gives slots back, and renews its lease, by sending how many it holds. That also repairs
-- whatever a lost reply or a restart of Redis left behind.

local holder, lease_ms = tonumber(ARGV[2]), tonumber(ARGV[3])

-- The other workers' live leases, with this one's set to what `held_by` makes of its old count.
local function with_lease(state, held_by)
  local leases, total, own, last_expiry_ms = {}, 0, 0, now_ms
  local function add(who, held, expiry_ms)
    leases[#leases + 1], leases[#leases + 2], leases[#leases + 3] = who, held, expiry_ms
    total, last_expiry_ms = total + held, max(last_expiry_ms, expiry_ms)
  end
  for at = 1, #state, 3 do
    if state[at + 2] > now_ms then
      if state[at] == holder then
        own = state[at + 1]
      else
        add(state[at], state[at + 1], state[at + 2])
      end
    end
  end
  own = held_by(own)
  if own > 0 then add(holder, own, now_ms + lease_ms) end
  return leases, last_expiry_ms, total
end

return {
  charge = function(state, cost, limit)
    local leases, expiry_ms, total = with_lease(state, function(own) return own + cost end)
    return leases, expiry_ms, total <= limit
  end,

  -- `still_held` comes where the other algorithms get the charged state.
  refund = function(state, still_held)
    return with_lease(state, function() return still_held[1] end)
  end,

  -- After the clock is set back, a dead worker's lease would last as long as the step. This cuts
  -- it to one whole lease, even if the request is then refused.
  shorten = function(key, state)
    local is_changed = false
    for at = 3, #state, 3 do
      if is_ahead(state[at] - lease_ms) then state[at], is_changed = now_ms + lease_ms, true end
    end
    if is_changed then keep(key, state, now_ms + lease_ms) end
  end,

  -- The state as the rule in `limits` knows it. Slots that are kept for a waiter count as held.
  summary = function(state, kept)
    local total = kept or 0
    for at = 1, #state, 3 do
      if state[at + 2] > now_ms then total = total + state[at + 1] end
    end
    return { total }
  end,
}
