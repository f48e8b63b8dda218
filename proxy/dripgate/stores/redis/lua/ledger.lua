-- The twin of `limits/ledger.py`, and the books in which ledgers are kept.
--
-- A zone has a book for each hash tag and each entry of its list of keys: a hash from a key's
-- fingerprint to a version byte, its ledger and its name; and a sorted set of those fingerprints, by
-- the time until which each is kept.

local LEDGER = '<i8i8i8i8i8i8i8i8i8'
local LATEST, EARLIER, START, END, USED, GRANT = 2, 6, 0, 1, 2, 3
local DROPPED_PER_NEW_KEY = 8

local function running_now(ledger, at)
  return ledger[at + START] <= now_ms and now_ms < ledger[at + END] and at
end

local function account_for(ledger, end_ms)
  return (ledger[LATEST + END] == end_ms and LATEST) or (ledger[EARLIER + END] == end_ms and EARLIER)
    or running_now(ledger, LATEST) or running_now(ledger, EARLIER)
end

local function opened(ledger, start_ms, end_ms, next_end_ms)
  local moved, before, follows = 0, { 0, 0, 0, 0 }, now_ms < ledger[1]
  for _, at in ipairs({ EARLIER, LATEST }) do
    if ledger[at + START] > now_ms then
      moved, follows = moved + ledger[at + USED], false
    else
      before = { unpack(ledger, at, at + GRANT) }
    end
  end
  start_ms = follows and before[1 + END] or max(start_ms, before[1 + END])
  return { next_end_ms, start_ms, end_ms, moved, 0, unpack(before) }
end

local entries, booked, new_keys = {}, {}, {}

-- `usage` is a USAGE of `wire.py`, with its two keys. False for a value of another version.
local function load_entry(usage)
  local id = usage.book .. usage.fingerprint
  if entries[id] == nil then
    local value, entry = redis.call('HGET', usage.book, usage.fingerprint), { usage = usage }
    if value and value:byte(1) ~= FORMAT_VERSION then
      entry = false
    elseif value then
      entry.ledger = { unpack_from(LEDGER, value, 2) }
      entry.listed_until_ms = entry.ledger[1]
    end
    entries[id] = entry
  end
  return entries[id]
end

local function has_room_for(entry)
  if entry.ledger then return true end
  local usage, now = entry.usage, string.format('%d', now_ms)
  local over = redis.call('ZRANGEBYSCORE', usage.ends, '-inf', now, 'LIMIT', 0, DROPPED_PER_NEW_KEY)
  if #over > 0 then
    redis.call('HDEL', usage.book, unpack(over))
    redis.call('ZREM', usage.ends, unpack(over))
  end
  return redis.call('HLEN', usage.book) + (new_keys[usage.book] or 0) < usage.room
end

local function add_used(entry, at, amount)
  entry.ledger[at + USED] = max(0, min(entry.ledger[at + USED] + amount, MAX_EXACT))
  if not entry.is_booked then booked[#booked + 1], entry.is_booked = entry, true end
end

-- `state` is the key's own, before this charge.
local function book_admission(entry, usage, charge, state, cost)
  local a, b, c, d = charge.a, charge.b, charge.c, charge.d
  local as_is = charge.algorithm.surcharge(state, 0, a, b, c, d)
  local start_ms, end_ms, next_end_ms = charge.algorithm.period(as_is, a, b, c, d)
  if not entry.ledger then new_keys[usage.book] = (new_keys[usage.book] or 0) + 1 end
  if not entry.ledger or now_ms >= entry.ledger[1] then
    -- What it had used before the zone began to report.
    entry.ledger, cost = { 0, 0, 0, 0, 0, 0, 0, 0, 0 }, cost + as_is[2]
  end
  local at = account_for(entry.ledger, end_ms)
  if not at then entry.ledger, at = opened(entry.ledger, start_ms, end_ms, next_end_ms), LATEST end
  entry.ledger[at + GRANT] = usage.grant
  add_used(entry, at, cost)
end

-- `charged` is the state that the admission left, or zeros if another store made it.
local function book_settlement(usage, charge, state, charged)
  local entry = load_entry(usage)
  if not entry then return end
  local _, end_ms = charge.algorithm.period(charged, charge.a, charge.b, charge.c, charge.d)
  local at = entry.ledger and charged[1] > 0 and account_for(entry.ledger, end_ms)
  if at and end_ms > entry.ledger[at + START] and now_ms < entry.ledger[1] then
    add_used(entry, at, charge.cost)
  elseif charge.cost > 0 and has_room_for(entry) then
    book_admission(entry, usage, charge, state, charge.cost)
  end
end

local function write_ledgers()
  for _, entry in ipairs(booked) do
    local usage, ledger = entry.usage, entry.ledger
    local value = string.char(FORMAT_VERSION) .. pack(LEDGER, unpack(ledger, 1, 9)) .. usage.name
    redis.call('HSET', usage.book, usage.fingerprint, value)
    if ledger[1] ~= entry.listed_until_ms then
      redis.call('ZADD', usage.ends, string.format('%d', ledger[1]), usage.fingerprint)
      local last_ms = redis.call('ZRANGE', usage.ends, -1, -1, 'WITHSCORES')[2]
      local life_ms = string.format('%d', last_ms - now_ms + SLACK_MS)
      redis.call('PEXPIRE', usage.book, life_ms)
      redis.call('PEXPIRE', usage.ends, life_ms)
    end
  end
end
