-- The start of the script: what every algorithm uses. `batch.lua` states the contract.
--
-- Numbers are doubles that hold integers under 2^53, and times are microseconds.

local call, try, type, floor = redis.call, redis.pcall, type, math.floor
local pack, unpack_string = struct.pack, struct.unpack

-- Read once: before Redis 8 the time moves while a script runs.
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- Above any count that a caller can cause.
local TOO_MANY = 4e15

local reply, replied = { now, 0, 0, 0, 0 }, 2

-- Lua's own conversion keeps only 14 digits, and formatting is slow enough to remember.
local formatted = {}
local function integer(number)
  local text = formatted[number]
  if not text then
    text = string.format('%d', number)
    formatted[number] = text
  end
  return text
end

local function discard_damaged(key)
  call('DEL', key)
  reply[2] = reply[2] + 1
end

-- Runs a command again that gave `failure`, first replacing a key with foreign content.
-- Any other failure is raised by this second try.
local function repair(failure, command, key, ...)
  local text = failure.err
  if text:find('WRONGTYPE') or text:find('not an integer') or text:find('overflow') then
    discard_damaged(key)
  end
  return call(command, key, ...)
end

-- The string at `key`, if it has the length and the first four bytes of one of ours.
local function load_packed(key, length, mark)
  local stored = try('GET', key)
  if type(stored) == 'table' then
    return repair(stored, 'GET', key)
  elseif stored and (#stored ~= length or unpack_string('<I4', stored) ~= mark) then
    return discard_damaged(key)
  end
  return stored
end

-- The state says when it is spent, so the key may outlive it. Whole seconds repeat, and format once.
local function store_until(key, value, expires)
  local seconds = (expires - now) / 1e6 + 2
  call('SET', key, value, 'EX', integer(seconds < 1e12 and seconds - seconds % 1 or 1e12))
end

-- By the numbers of `batch.rs`: functions that give an algorithm, so that a call builds only those
-- that it uses. An algorithm works on a `counter`, a table that holds its limit's numbers:
--   load(key, counter)          adds the state as it stands now; `.used` is in whole calls
--   report(counter)             appends the state to the reply
--   charge(key, counter, cost)
--   refund(key, counter)        of `.cost`, charged at `.stamp`
local algorithms = {}
