-- A sorted set of slots: each member is an id, and its score the time when it lapses.
-- A charge takes the ids from its stamp up, so a release can be repeated safely.

algorithms[4] = function()
  -- Well under the 8,000 values at which `unpack` fails.
  local SLOTS_PER_COMMAND = 500
  local live_from = '(' .. integer(now)

  -- Runs `command key [score] id ...` for `count` ids.
  local function on_slots(command, key, score, first_id, count)
    local last_id = first_id + count - 1
    for start = first_id, last_id, SLOTS_PER_COMMAND do
      local arguments = {}
      for id = start, math.min(start + SLOTS_PER_COMMAND - 1, last_id) do
        arguments[#arguments + 1] = score
        arguments[#arguments + 1] = pack('<d', id)
      end
      run(command, key, unpack(arguments))
    end
  end

  local function hold(key, slots, count)
    on_slots('ZADD', key, integer(now + slots.period), slots.stamp, count)
    call('PEXPIRE', key, integer(slots.period / 1000 + 1))
  end

  return {
    load = function(key, slots)
      slots.used = run('ZCOUNT', key, live_from, '+inf')
    end,

    report = function(slots)
      replied = replied + 1
      reply[replied] = slots.used
    end,

    charge = function(key, slots, cost)
      -- With no live slot, the key has lapsed along with its members.
      if slots.used > 0 then
        call('ZREMRANGEBYSCORE', key, '-inf', integer(now))
      end
      hold(key, slots, cost)
    end,

    renew = function(key, slots)
      hold(key, slots, slots.cost)
    end,

    release = function(key, slots)
      on_slots('ZREM', key, nil, slots.stamp, slots.cost)
    end,
  }
end
