-- Runs the jobs in ARGV[1] in order. `wire.py` describes their bytes, and those of the reply.

local jobs, position, keys_taken = ARGV[1], 1, 0
local reply = { pack('<i8', now_ms) }

local function next_key()
  keys_taken = keys_taken + 1
  return KEYS[keys_taken]
end

-- A batch has many charges and few different ones, so each is unpacked once.
local CHARGE_BYTES, charges = 71, {}
local function next_charge()
  local algorithm = algorithms[jobs:byte(position)]
  local packed = jobs:sub(position, position + CHARGE_BYTES + (algorithm.calendar_bytes or 0) - 1)
  position = position + #packed
  if not charges[packed] then
    local _, dry_run, reserves, unlimited, reports, plan, cost, a, b, c, d,
      after, within_ms, for_ms = unpack_from('<BBBBBi2i8i8i8i8i8i8i8i8', packed)
    if algorithm.read_calendar then d = algorithm.read_calendar(packed:sub(CHARGE_BYTES + 1), d) end
    charges[packed] = {
      algorithm = algorithm, dry_run = dry_run == 1, reserves = reserves == 1, cost = cost,
      is_unlimited = unlimited == 1, reports = reports == 1, plan = plan,
      may_wait = algorithm.summary and b == 1,
      -- A reservation of 0 is judged as one of 1.
      judge = reserves == 1 and algorithm.reserve or algorithm.charge, needed = max(cost, reserves),
      a = a, b = b, c = c, d = d, after = after, within_ms = within_ms, for_ms = for_ms,
    }
  end
  return charges[packed]
end

local function next_usage()
  local grant, room, fingerprint, length, name_at = unpack_from('<i8i8c12H', jobs, position)
  local book = next_key()
  position = name_at + length
  return {
    grant = grant, room = room, fingerprint = fingerprint, name = jobs:sub(name_at, position - 1),
    book = book, ends = next_key(),
  }
end

-- The twin of `limits/unlimited.py`.
local function admit_unlimited(state, charge)
  local count = charge.algorithm.surcharge or charge.algorithm.charge
  local charged, expiry_ms = count(state, charge.cost, charge.a, charge.b, charge.c, charge.d)
  return charged, expiry_ms, true
end

local function judge()
  local charge, key = next_charge(), next_key()
  local ban_key = charge.after > 0 and next_key()
  local plan_key = charge.plan >= 0 and next_key()
  local usage = charge.reports and next_usage()
  local waiter_key = charge.may_wait and next_key()
  local entry = not usage or load_entry(usage)
  local state, ban = load(key), not ban_key or load(ban_key)
  if not (state and ban and entry and charge.d) then
    return { charge = charge, state = {}, banned_until_ms = 0, flag = charge.d and 'U' or 'T' }
  end
  if charge.algorithm.shorten then charge.algorithm.shorten(key, state) end
  if plan_key then state = change_plan(key, state, load(plan_key), charge) end

  local charged, expiry_ms, admitted
  if charge.is_unlimited then
    charged, expiry_ms, admitted = admit_unlimited(state, charge)
  else
    charged, expiry_ms, admitted =
      charge.judge(state, charge.needed, charge.a, charge.b, charge.c, charge.d)
  end
  local kept = 0
  if waiter_key then
    local total = charge.algorithm.summary(charged)[1]
    kept = slots_kept(waiter_key, charge, total)
    admitted = total + kept <= charge.a
  end
  local banned_until_ms, begins_ban = 0, false
  if ban_key then
    admitted, banned_until_ms, begins_ban = apply_ban(ban_key, ban, charge, admitted)
  end
  if admitted and usage and not has_room_for(entry) then
    return { charge = charge, state = {}, banned_until_ms = 0, flag = 'F' }
  end
  return {
    charge = charge, key = key, state = state, charged = charged, expiry_ms = expiry_ms,
    admitted = admitted, banned_until_ms = banned_until_ms, flag = begins_ban and 'B' or '-',
    plan_key = plan_key, usage = usage, entry = entry, kept = kept,
  }
end

-- `scope` says what may be charged: 2 for all, 1 for all but dry runs, 0 for nothing.
local function decide(count, scope)
  local results = {}
  for number = 1, count do
    local result = judge()
    results[number] = result
    if result.flag == 'U' or result.flag == 'T' then
      scope = 0
    elseif not result.admitted then
      scope = min(scope, result.charge.dry_run and 1 or 0)
    end
  end
  for number = 1, count do
    local result = results[number]
    local charge, state = result.charge, result.state
    if scope > (charge.dry_run and 1 or 0) then
      if charge.cost > 0 then
        if (charge.reserves or state[4]) and charge.algorithm.tallies_refunds then
          carry_tally(result.charged, state, charge.reserves)
        end
        keep(result.key, result.charged, result.expiry_ms)
      end
      if result.usage then book_admission(result.entry, result.usage, charge, state, charge.cost) end
      result.flag = 'C'
    end
    if result.plan_key and (result.flag == 'C' or #state > 0) then
      note_plan(result.plan_key, charge, result.expiry_ms)
    end
    if charge.algorithm.summary then state = charge.algorithm.summary(state, result.kept) end
    reply[#reply + 1] = pack(
      '<c1i8i8i8i8', result.flag, result.banned_until_ms, state[1] or 0, state[2] or 0, state[3] or 0
    )
    if charge.reserves then
      local charged = result.charged or state
      reply[#reply + 1] = pack('<c1i8i8i8i8', '-', charged[4] or 0, charged[5] or 0, 0, 0)
    end
  end
end

local function adjust()
  local charge, key, charged = next_charge(), next_key(), {}
  local usage = charge.reports and next_usage()
  local kept, met_started_ms, met_refunded
  charged[1], charged[2], charged[3], kept, met_started_ms, met_refunded, position =
    unpack_from('<i8i8i8i8i8i8', jobs, position)
  local a, b, c, d = charge.a, charge.b, charge.c, charge.d
  local state, algorithm, amount = load(key), charge.algorithm, charge.cost
  if not (state and d) then return end
  if usage then book_settlement(usage, charge, state, charged) end
  if amount > 0 then
    local surcharged, expiry_ms = algorithm.surcharge(state, amount, a, b, c, d)
    keep(key, algorithm.tallies_refunds and carry_tally(surcharged, state) or surcharged, expiry_ms)
  -- A lease is written even if Redis has lost it. Anything else that is gone owes nothing.
  elseif #state > 0 or algorithm.summary then
    local others = algorithm.tallies_refunds and refunded_since(met_started_ms, met_refunded, state)
    local refunded, expiry_ms = algorithm.refund(state, charged, -amount, a, b, c, d, kept, others)
    keep(key, others and tally_refund(refunded, state, -amount) or refunded, expiry_ms)
  end
end

while position <= #jobs do
  local kind, count, scope
  kind, count, scope, position = unpack_from('<c1HB', jobs, position)
  if kind == 'D' then decide(count, scope) else adjust() end
end
write_changes()
write_ledgers()
return table.concat(reply)
