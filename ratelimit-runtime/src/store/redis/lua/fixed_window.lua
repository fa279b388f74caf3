-- An integer that expires with its window.

algorithms[0] = function()
  -- `TIME` plus `PTTL` names the end of a window only to within a few milliseconds.
  local WOBBLE = 5000

  local function start_expiry(key, period)
    call('PEXPIRE', key, integer(period / 1000))
    return period / 1000
  end

  local function decrement(key, used, amount)
    if amount < used then
      call('DECRBY', key, integer(amount))
    else
      call('DEL', key)
    end
  end

  return {
    load = function(key, window)
      local stored = try('GET', key)
      if type(stored) == 'table' then
        stored = repair(stored, 'GET', key)
      end
      local used = stored and stored:find('^[1-9]%d*$') and tonumber(stored)
      if used and used < TOO_MANY then
        -- A live key can report 0; only -1 means that it has no expiry.
        local ttl = call('PTTL', key)
        window.used, window.ttl = used, ttl == -1 and start_expiry(key, window.period) or ttl
        return
      elseif stored then
        discard_damaged(key)
      end
      window.used, window.ttl = 0, window.period / 1000
    end,

    report = function(window)
      reply[replied + 1], reply[replied + 2] = window.used, window.ttl
      replied = replied + 2
    end,

    charge = function(key, window, cost)
      call('INCRBY', key, integer(cost))
      if window.used == 0 then
        start_expiry(key, window.period)
      end
    end,

    refund = function(key, window)
      local distance = math.abs(now + window.ttl * 1000 - window.stamp)
      if window.used > 0 and distance <= math.min(WOBBLE, window.period / 2) then
        decrement(key, window.used, window.cost)
        window.used = math.max(window.used - window.cost, 0)
      end
    end,

    -- The commonest work, in two commands a key: this limit alone, on KEYS[first..last].
    -- It increments first, and takes back what did not fit.
    charge_alone = function(first, last, limit, times)
      local cost, capacity, period = limit.cost, limit.capacity, limit.period
      local amount = math.min(times, floor(capacity / cost)) * cost
      local increment = amount > 1 and integer(amount)

      -- A key that is new, full, damaged or without an expiry. Returns what it held, and its TTL.
      local function look_closer(key, count)
        if type(count) ~= 'number' then
          count = repair(count, 'INCRBY', key, integer(amount))
        elseif count < amount or count >= TOO_MANY then
          discard_damaged(key)
          count = call('INCRBY', key, integer(amount))
        end
        local used = count - amount
        local ttl = used == 0 and -1 or call('PTTL', key)
        if ttl == -1 then
          ttl = start_expiry(key, period)
        end
        if count > capacity then
          decrement(key, count, amount - math.max(floor((capacity - used) / cost), 0) * cost)
        end
        return used, ttl
      end

      -- Locals, as an upvalue costs Redis a few percent here.
      local keys, out, length, try, type = KEYS, reply, replied, try, type
      for index = first, last do
        local key, count, used, ttl = keys[index], nil, nil, -1
        if increment then
          count = try('INCRBY', key, increment)
        else
          count = try('INCR', key)
        end
        if type(count) == 'number' and count > amount and count <= capacity then
          used, ttl = count - amount, try('PTTL', key)
        end
        if ttl == -1 then
          used, ttl = look_closer(key, count)
        end
        out[length + 1], out[length + 2] = used, ttl
        length = length + 2
      end
      replied = length
    end,
  }
end
