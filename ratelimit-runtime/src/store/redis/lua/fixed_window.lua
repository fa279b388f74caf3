-- An integer that expires with its window.

-- `TIME` plus `PTTL` names the end of a window only to within a few milliseconds.
local WOBBLE = 5000

-- A live key can report 0; only -1 means that it has no expiry.
local function ensure_expiry(key, period)
  local ttl = call('PTTL', key)
  if ttl == -1 then
    ttl = period / 1000
    call('PEXPIRE', key, integer(ttl))
  end
  return ttl
end

local function decrement(key, used, amount)
  if amount < used then
    call('DECRBY', key, integer(amount))
  else
    call('DEL', key)
  end
end

algorithms[0] = {
  load = function(key, limit)
    local stored = call_repairing('GET', key)
    local used = stored and stored:find('^[1-9]%d*$') and tonumber(stored)
    if used and used < TOO_MANY then
      return { used = used, ttl = ensure_expiry(key, limit.period) }
    elseif stored then
      discard_damaged(key)
    end
    return { used = 0, ttl = limit.period / 1000 }
  end,

  report = function(window)
    report(window.used)
    report(window.ttl)
  end,

  charge = function(key, window, _, cost)
    call('INCRBY', key, integer(cost))
    if window.used == 0 then
      call('PEXPIRE', key, integer(window.ttl))
    end
  end,

  refund = function(key, window, limit)
    local distance = math.abs(now + window.ttl * 1000 - limit.stamp)
    if window.used > 0 and distance <= min(WOBBLE, limit.period / 2) then
      decrement(key, window.used, limit.cost)
      window.used = max(window.used - limit.cost, 0)
    end
  end,
}

-- The commonest work, in two commands a key: a lone fixed window, on KEYS[first..last].
-- It increments first, and takes back what did not fit.
local function increment_windows(first, last, limit, times)
  local cost, capacity, period = limit.cost, limit.capacity, limit.period
  times = min(times, floor(capacity / cost))
  local amount = times * cost
  local increment, full_ttl = integer(amount), integer(period / 1000)
  local try, keys, out, length = redis.pcall, KEYS, reply, replied

  for index = first, last do
    local key = keys[index]
    local count
    if amount == 1 then
      count = try('INCR', key)
    else
      count = try('INCRBY', key, increment)
    end
    if type(count) ~= 'number' then
      count = call_repairing('INCRBY', key, increment)
    elseif count < amount or count >= TOO_MANY then
      discard_damaged(key)
      count = call('INCRBY', key, increment)
    end

    local used, taken, ttl = count - amount, times, period / 1000
    if used == 0 then
      call('PEXPIRE', key, full_ttl)
    else
      ttl = ensure_expiry(key, period)
    end
    if count > capacity then
      taken = max(floor((capacity - used) / cost), 0)
      decrement(key, count, amount - taken * cost)
    end
    out[length + 1], out[length + 2], out[length + 3] = taken, used, ttl
    length = length + 3
  end
  replied = length
end
