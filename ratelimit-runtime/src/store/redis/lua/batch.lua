-- Runs what is left of the batch.

local CHARGE, REFUND, RELEASE, RENEW = 0, 1, 2, 3

local function calls_with_room(counter, times)
  local cost, room = counter.cost, counter.capacity - counter.used
  if counter.capacity == 0 then
    return 0
  elseif cost == 0 or cost * times <= room then
    return times
  end
  return room > 0 and floor(room / cost) or 0
end

-- Decides `times` equal calls on the keys after `offset`, each call on all of `counters` or on none.
local function charge(keys, offset, counters, times)
  local passed = times
  for index = 1, #counters do
    local counter = counters[index]
    counter.algorithm.load(keys[offset + index], counter)
    if not counter.shadow then
      passed = calls_with_room(counter, passed)
    end
  end

  for index = 1, #counters do
    local counter = counters[index]
    local algorithm, cost = counter.algorithm, counter.cost
    local taken = counter.shadow and calls_with_room(counter, passed) or passed
    if #counters > 1 then
      replied = replied + 1
      reply[replied] = taken
    end
    algorithm.report(counter)
    -- A bucket refills at its stored rate, so a charge that must wait stores a changed one.
    if taken * cost > 0
      or counter.stored_rate and counter.stored_rate ~= counter.rate
        and cost > 0 and cost <= counter.capacity and calls_with_room(counter, 1) == 0
    then
      algorithm.charge(keys[offset + index], counter, taken * cost)
    end
  end
end

local keys, built = KEYS, {}
while position <= #runs do
  local action, operations, times, limits
  action, operations, times, limits, position = unpack_string('<dddd', runs, position)
  local counters = {}
  for index = 1, limits do
    local number, period, rate, capacity, cost, shadow, stamp
    number, period, rate, capacity, cost, shadow, stamp, position = unpack_string('<ddddddd', runs, position)
    built[number] = built[number] or algorithms[number]()
    counters[index] = {
      algorithm = built[number],
      period = period,
      rate = rate,
      capacity = capacity,
      cost = cost,
      shadow = shadow == 1,
      stamp = stamp,
    }
  end

  local first = counters[1]
  local algorithm = first.algorithm
  for before = offset, offset + (operations - 1) * limits, limits do
    local key = keys[before + 1]
    if action == CHARGE then
      charge(keys, before, counters, times)
    elseif action == REFUND then
      algorithm.load(key, first)
      algorithm.refund(key, first)
      algorithm.report(first)
    elseif action == RELEASE then
      algorithm.release(key, first)
    elseif action == RENEW then
      algorithm.renew(key, first)
    else
      call('DEL', key)
    end
  end
  offset = offset + operations * limits
  charge_lone_windows()
end

return packed_reply()
