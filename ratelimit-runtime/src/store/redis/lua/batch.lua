-- Runs a batch of operations.
--
-- KEYS     the counters of each operation in turn
-- ARGV[1]  little-endian doubles, in runs of operations that differ only in their keys:
--            action, operations, times, limits
--            and per limit: algorithm, period, rate, capacity, cost, shadow, stamp
-- Returns  little-endian doubles: the time and the number of damaged keys replaced, and then
--            per limit of a charge: how many of the `times` it took, and the counter before
--            per refund: 0, and the counter after

local CHARGE, REFUND, RELEASE, RENEW, RESET = 0, 1, 2, 3, 4

local function calls_with_room(counter, limit, times)
  if limit.capacity == 0 then
    return 0
  elseif limit.cost == 0 then
    return times
  end
  return min(times, max(floor((limit.capacity - counter.used) / limit.cost), 0))
end

-- Decides `times` equal calls, each on all of `limits` or on none.
local counters = {}
local function charge(key_offset, limits, times)
  local passed = times
  for index = 1, #limits do
    local limit = limits[index]
    local counter = limit.algorithm.load(KEYS[key_offset + index], limit)
    counters[index] = counter
    if not limit.shadow then
      passed = calls_with_room(counter, limit, passed)
    end
  end

  for index = 1, #limits do
    local limit, counter = limits[index], counters[index]
    local taken = limit.shadow and calls_with_room(counter, limit, passed) or passed
    report(taken)
    limit.algorithm.report(counter)
    -- A bucket refills at its stored rate, so a charge that must wait stores a changed one.
    local outdated = counter.stored_rate and counter.stored_rate ~= counter.rate
      and limit.cost <= limit.capacity and limit.capacity > 0 and calls_with_room(counter, limit, 1) == 0
    if taken * limit.cost > 0 or outdated then
      limit.algorithm.charge(KEYS[key_offset + index], counter, limit, taken * limit.cost)
    end
  end
end

local function maintain(action, key, limit)
  if action == REFUND then
    local counter = limit.algorithm.load(key, limit)
    limit.algorithm.refund(key, counter, limit)
    report(0)
    limit.algorithm.report(counter)
  elseif action == RELEASE then
    on_slots('ZREM', key, nil, nil, limit.stamp, limit.cost)
  elseif action == RENEW then
    -- XX: a renewal that its release overtook must not take the slot again.
    hold_slots(key, limit, 'XX', limit.cost)
  elseif action == RESET then
    call('DEL', key)
  end
end

local runs, position, key_offset = ARGV[1], 1, 0
while position <= #runs do
  local action, operations, times, limit_count
  action, operations, times, limit_count, position = unpack_string('<dddd', runs, position)
  local limits = {}
  for index = 1, limit_count do
    local algorithm, period, rate, capacity, cost, shadow, stamp
    algorithm, period, rate, capacity, cost, shadow, stamp, position = unpack_string('<ddddddd', runs, position)
    limits[index] = {
      algorithm = algorithms[algorithm],
      period = period,
      rate = rate,
      capacity = capacity,
      cost = cost,
      shadow = shadow == 1,
      stamp = stamp,
    }
  end

  local first = limits[1]
  if action ~= CHARGE then
    for index = 1, operations do
      maintain(action, KEYS[key_offset + index], first)
    end
  elseif limit_count == 1 and first.algorithm == algorithms[0] and first.cost > 0 and first.cost <= first.capacity then
    increment_windows(key_offset + 1, key_offset + operations, first, times)
  else
    for index = 0, operations - 1 do
      charge(key_offset + index * limit_count, limits, times)
    end
  end
  key_offset = key_offset + operations * limit_count
end

return pack('<' .. string.rep('d', replied), unpack(reply, 1, replied))
