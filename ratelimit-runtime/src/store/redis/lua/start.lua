-- The start of the script that runs a batch of operations. `batch.rs` joins its files.
--
-- KEYS     the counters of each operation in turn
-- ARGV[1]  little-endian doubles, in runs of operations that differ only in their keys:
--            action, operations, times, limits
--            and per limit: algorithm, period, rate, capacity, cost, shadow, stamp
-- Returns  little-endian doubles: the time and the number of damaged keys replaced, and then
--            per limit of a charge: if there are several, how many of the `times` it took;
--              and the counter before
--            per refund: the counter after

-- Numbers are doubles that hold integers under 2^53, and times are microseconds.

local call, try, type, pack, unpack_string = redis.call, redis.pcall, type, struct.pack, struct.unpack

-- Read once: before Redis 8 the time moves while a script runs.
local time = call('TIME')
local now = time[1] * 1000000 + time[2]

-- The next run starts at `position`, and its keys come after KEYS[offset].
local runs, position, offset = ARGV[1], 1, 0
local reply, replied = { now, 0, 0, 0 }, 2

-- Above any count that a caller can cause.
local TOO_MANY = 4e15

-- Deletes a key with foreign content, unless a command's `failure` has another cause.
-- The caller then repeats the command, which raises that.
local function discard_damaged(key, failure)
  local text = failure and failure.err
  if not text or text:find('WRONGTYPE') or text:find('not an integer') or text:find('overflow') then
    call('DEL', key)
    reply[2] = reply[2] + 1
  end
end

local function packed_reply()
  return pack('<' .. string.rep('d', replied), unpack(reply, 1, replied))
end
