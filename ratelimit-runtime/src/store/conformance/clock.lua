-- Runs before the real script, and gives it the time in the key `time` for its own.
-- Expiry follows that time too: the hash `expiry` holds when each key ends.

local server = redis
local test_time = tonumber(server.call('GET', 'time'))

local function on_test_time(run)
  return function(command, key, ...)
    if command == 'TIME' then
      return { math.floor(test_time / 1000000), test_time % 1000000 }
    end
    local ends = tonumber(server.call('HGET', 'expiry', key))
    if ends and ends <= test_time then
      -- A read leaves it there, as the clock may yet step back.
      if command == 'GET' then
        return false
      end
      server.call('DEL', key)
      server.call('HDEL', 'expiry', key)
      ends = nil
    end

    local value, _, ttl = ...
    if command == 'PTTL' then
      return ends and math.ceil((ends - test_time) / 1000) or -1
    elseif command == 'PEXPIRE' or command == 'SET' then
      ttl = ttl and ttl * 1000 or tonumber(value)
      assert(ttl > 0 and ttl % 1 == 0, 'Redis would refuse this expiry')
      server.call('HSET', 'expiry', key, string.format('%.0f', test_time + ttl * 1000))
      return command == 'SET' and run('SET', key, value)
    elseif command == 'DEL' then
      server.call('HDEL', 'expiry', key)
    end
    return run(command, key, ...)
  end
end

local redis = { call = on_test_time(server.call), pcall = on_test_time(server.pcall) }
