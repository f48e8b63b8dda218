-- State: end_ms, count, next_end_ms.
-- Redis knows no time zone. So in place of the billing day, the fourth argument is a calendar: the
-- `day`, and the boundaries around the node's time that are not before Redis's own period.

local DAY_MS, UNKNOWN_DAY, BOUNDARIES = 86400000, 0, 6

-- False if Redis's time is in neither the node's period nor one beside it.
local function read_calendar(packed, day)
  local calendar = { unpack_from('<i8i8i8i8i8i8', packed) }
  if now_ms < calendar[1] or now_ms >= calendar[BOUNDARIES - 2] then return false end
  while now_ms >= calendar[2] do table.remove(calendar, 1) end
  calendar.day = day
  return calendar
end

local function ends_after(due_ms, slack_ms, calendar)
  local start_ms, first_ms, second_ms, third_ms = unpack(calendar)
  if now_ms >= due_ms or due_ms == first_ms then return first_ms, second_ms end
  if calendar.day == UNKNOWN_DAY then
    if due_ms > first_ms then start_ms, first_ms, second_ms = first_ms, second_ms, third_ms end
    return due_ms, min(first_ms + due_ms - start_ms, second_ms - DAY_MS)
  end
  if first_ms < due_ms - slack_ms then return second_ms, third_ms end
  return first_ms, second_ms
end

local function charge(state, cost, limit, slack_ms, max_ahead_ms, calendar)
  local end_ms, count, next_end_ms = state[1] or 0, state[2] or 0, state[3] or 0
  if end_ms - now_ms > max_ahead_ms then
    count, end_ms, next_end_ms = max(0, min(count, limit) - cost), ends_after(0, slack_ms, calendar)
  elseif now_ms >= end_ms then
    count, end_ms, next_end_ms = 0, ends_after(next_end_ms, slack_ms, calendar)
  end
  return { end_ms, count + cost, next_end_ms }, next_end_ms, count + cost <= limit
end

return {
  calendar_bytes = 8 * BOUNDARIES,
  read_calendar = read_calendar,
  charge = charge,

  surcharge = function(state, cost, ...)
    local as_is, expiry_ms = charge(state, 0, ...)
    return { as_is[1], min(as_is[2] + cost, MAX_EXACT), as_is[3] }, expiry_ms
  end,

  refund = function(state, charged, cost)
    local returned = state[1] == charged[1] and cost or 0
    return { state[1], max(0, state[2] - returned), state[3] }, state[3]
  end,

  period = function(state, _, _, _, calendar) return calendar[1], state[1], state[3] end,
}
