-- What the algorithms have in common.

local floor = math.floor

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

-- Runs a command that gives no table, replacing a key with foreign content if need be.
local function run(command, key, ...)
  local result = try(command, key, ...)
  if type(result) == 'table' then
    discard_damaged(key, result)
    return call(command, key, ...)
  end
  return result
end

-- The string at `key`, if it has the length and the first four bytes of one of ours.
local function load_packed(key, length, mark)
  local stored = run('GET', key)
  if stored and (#stored ~= length or unpack_string('<I4', stored) ~= mark) then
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
