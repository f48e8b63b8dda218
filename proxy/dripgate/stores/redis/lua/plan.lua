-- Notes the plan of a key's last request: for an operator who looks the key up, and for a bucket
-- whose rate changes. State: the plan's number, expiry_ms, and the rule's first two numbers.

-- A note outlasts the key's own value by this much, so that few requests have to renew it.
local PLAN_SLACK_MS, NO_PLAN_SLACK_MS = 600000, 10000

local function note_plan(key, charge, needed_until_ms)
  local noted, number = load(key), charge.plan
  if not noted then return end
  -- Outside a bucket, a key on the zone's own amounts needs no note.
  local is_needed = number > 0 or charge.algorithm.tallies_refunds
  local is_stale = (noted[2] or 0) < needed_until_ms or noted[3] ~= charge.a or noted[4] ~= charge.b
  if (noted[1] or 0) ~= number or (is_needed and is_stale) then
    local slack_ms = number > 0 and PLAN_SLACK_MS or NO_PLAN_SLACK_MS
    local expiry_ms = min(max(needed_until_ms + slack_ms, noted[2] or 0), MAX_EXACT)
    keep(key, { number, expiry_ms, charge.a, charge.b }, expiry_ms)
  end
end

-- Until now, a bucket has drained at the rate of the plan that it had. Returns its state.
local function change_plan(key, state, noted, charge)
  local is_bucket, surcharge = charge.algorithm.tallies_refunds, charge.algorithm.surcharge
  if not (is_bucket and #state > 0 and noted and noted[3] and noted[1] ~= charge.plan) then
    return state
  end
  local drained = carry_tally(surcharge(state, 0, noted[3], noted[4], charge.c, charge.d), state)
  local _, expiry_ms = surcharge(drained, 0, charge.a, charge.b, charge.c, charge.d)
  keep(key, drained, expiry_ms)
  return drained
end
