-- An integer that expires with its window.

algorithms[0] = function()
  -- `TIME` plus `PTTL` names the end of a window only to within a few milliseconds.
  local WOBBLE = 5000

  local function start_expiry(key, period)
    call('PEXPIRE', key, integer(period / 1000))
    return period / 1000
  end

  return {
    load = function(key, window)
      local stored = run('GET', key)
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
        window.used = math.max(window.used - window.cost, 0)
        if window.used > 0 then
          call('DECRBY', key, integer(window.cost))
        else
          call('DEL', key)
        end
      end
    end,
  }
end
