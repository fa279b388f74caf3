-- The commonest work, in two commands a key: charges of a fixed window alone. It increments first,
-- and takes back what did not fit. A batch of nothing else ends here, before the rest of the script
-- has built its functions, which takes longer than deciding a key.

-- Decides the runs of this kind that come next.
local function charge_lone_windows()
  local CHARGE, FIXED_WINDOW = 0, 0
  -- Locals, as an upvalue costs Redis a few percent here.
  local keys, out, length, try, type = KEYS, reply, replied, try, type
  while position <= #runs do
    local action, operations, times, limits, algorithm, period, _, capacity, cost, _, _, after =
      unpack_string('<ddddddddddd', runs, position)
    if action ~= CHARGE or limits ~= 1 or algorithm ~= FIXED_WINDOW or cost == 0 or cost > capacity then
      break
    end
    local amount = times * cost <= capacity and times * cost or capacity - capacity % cost
    local increment, lifetime = amount > 1 and string.format('%d', amount), nil

    for index = offset + 1, offset + operations do
      local key, count = keys[index], nil
      if increment then
        count = try('INCRBY', key, increment)
      else
        count = try('INCR', key)
      end
      if type(count) ~= 'number' or count < amount or count >= TOO_MANY then
        discard_damaged(key, type(count) == 'table' and count)
        count = call('INCRBY', key, increment or '1')
      end

      local used = count - amount
      -- A live key can report 0; only -1 means that it has no expiry.
      local ttl = used == 0 and -1 or call('PTTL', key)
      if ttl == -1 then
        ttl, lifetime = period / 1000, lifetime or string.format('%d', period / 1000)
        call('PEXPIRE', key, lifetime)
      end
      if count > capacity then
        local room = used < capacity and capacity - used or 0
        call('DECRBY', key, string.format('%d', amount - room + room % cost))
      end
      out[length + 1], out[length + 2] = used, ttl
      length = length + 2
    end
    position, offset = after, offset + operations
  end
  replied = length
end

charge_lone_windows()
if position > #runs then
  return packed_reply()
end
