-- A sorted set of slots: each member is an id, and its score the time when it lapses.
-- A charge takes the ids from `limit.stamp` up, so a release can be repeated safely.

-- Well under the 8,000 values at which `unpack` fails.
local SLOTS_PER_COMMAND = 500

-- Runs `command key [option] [score] id ...` for `count` ids.
local function on_slots(command, key, option, score, first_id, count)
  for start = 0, count - 1, SLOTS_PER_COMMAND do
    local arguments = { option }
    for id = first_id + start, first_id + min(start + SLOTS_PER_COMMAND, count) - 1 do
      arguments[#arguments + 1] = score
      arguments[#arguments + 1] = pack('<d', id)
    end
    call_repairing(command, key, unpack(arguments))
  end
end

local function hold_slots(key, limit, option, count)
  on_slots('ZADD', key, option, integer(now + limit.period), limit.stamp, count)
  call('PEXPIRE', key, integer(limit.period / 1000 + 1))
end

algorithms[4] = {
  load = function(key)
    return { used = call_repairing('ZCOUNT', key, format('(%d', now), '+inf') }
  end,

  report = function(slots)
    report(slots.used)
  end,

  charge = function(key, slots, limit, cost)
    -- With no live slot, the key has lapsed along with its members.
    if slots.used > 0 then
      call('ZREMRANGEBYSCORE', key, '-inf', integer(now))
    end
    hold_slots(key, limit, nil, cost)
  end,
}
