-- The twin of `limits/refund_tally.py`.
-- A bucket's tally is the fourth and fifth integers of its value: started_ms, refunded. A node that
-- does not know them ignores them, and drops them when it writes.

local function with_tally(state, started_ms, refunded)
  if started_ms then state[3], state[4], state[5] = state[3] or 0, started_ms, refunded end
  return state
end

-- Gives the changed state the tally of the one before. A reservation starts one if there is none.
local function carry_tally(changed_state, state, reserves)
  return with_tally(changed_state, state[4] or (reserves and now_ms), state[5] or 0)
end

local function tally_refund(refunded_state, state, cost)
  local refunded = (state[5] or 0) + cost
  return with_tally(refunded_state, refunded < MAX_EXACT and state[4], refunded)
end

local function refunded_since(met_started_ms, met_refunded, state)
  local is_same = state[4] == met_started_ms and met_refunded <= state[5]
  return is_same and state[5] - met_refunded or MAX_EXACT
end
