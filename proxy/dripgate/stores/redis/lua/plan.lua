-- Notes the plan of a key's last request, for an operator who looks the key up.
-- State: the plan's number, expiry_ms. A key on the zone's own amounts needs none.

-- It outlasts the key's own value by this much, so that few requests have to renew it.
local PLAN_SLACK_MS = 600000

local function note_plan(key, number, needed_until_ms)
  local noted = load(key)
  if noted and ((noted[1] or 0) ~= number or (number > 0 and noted[2] < needed_until_ms)) then
    local expiry_ms = min(max(needed_until_ms + PLAN_SLACK_MS, noted[2] or 0), MAX_EXACT)
    keep(key, { number, expiry_ms }, expiry_ms)
  end
end
