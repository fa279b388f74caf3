-- The start of the script: what every algorithm uses. `batch.lua` states the contract.
--
-- Numbers are doubles that hold integers under 2^53, and times are microseconds.

local call, floor, ceil, min, max = redis.call, math.floor, math.ceil, math.min, math.max
local pack, unpack_string, format = struct.pack, struct.unpack, string.format

-- Read once: before Redis 8 the time moves while a script runs.
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- Above any count that a caller can cause.
local TOO_MANY = 4e15

local reply, replied = { now, 0 }, 2

local function report(value)
  replied = replied + 1
  reply[replied] = value
end

-- Lua's own conversion keeps only 14 digits.
local function integer(number)
  return format('%d', number)
end

local function discard_damaged(key)
  call('DEL', key)
  reply[2] = reply[2] + 1
end

-- Runs a command that fails on a key with foreign content, replacing such a key.
local function call_repairing(command, key, ...)
  local result = redis.pcall(command, key, ...)
  local failure = type(result) == 'table' and result.err
  if not failure then
    return result
  end
  if failure:find('WRONGTYPE') or failure:find('not an integer') or failure:find('overflow') then
    discard_damaged(key)
  end
  -- Any other failure is raised by the second try.
  return call(command, key, ...)
end

-- The `count` numbers stored at `key`, or nil.
local function load_numbers(key, layout, count)
  local stored = call_repairing('GET', key)
  if not stored then
    return nil
  end
  local numbers = #stored == 8 * count and { unpack_string(layout, stored) }
  for index = 1, numbers and count or 0 do
    local number = numbers[index]
    if not (number >= 0 and number < 2 ^ 53 and number % 1 == 0) then
      numbers = nil
      break
    end
  end
  return numbers or discard_damaged(key)
end

local function store_until(key, value, expires)
  call('SET', key, value, 'PX', integer(min(floor((expires - now) / 1000) + 2, TOO_MANY)))
end

-- By the numbers of `batch.rs`. Each has:
--   load(key, limit)                  the counter as it stands now; `.used` is in whole calls
--   report(counter)
--   charge(key, counter, limit, cost)
--   refund(key, counter, limit)       of `limit.cost`, charged at `limit.stamp`
local algorithms = {}
