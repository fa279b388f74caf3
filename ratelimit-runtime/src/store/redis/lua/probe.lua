-- Runs every command that the script uses, so that a full server, a replica or an ACL that lacks
-- one shows at once. KEYS: two keys of its own, which it leaves deleted.

local text, set = KEYS[1], KEYS[2]
for _, command in ipairs({
  { 'TIME' },
  { 'SET', text, '1', 'EX', '1' },
  { 'GET', text },
  { 'INCR', text },
  { 'INCRBY', text, '2' },
  { 'DECRBY', text, '2' },
  { 'PTTL', text },
  { 'ZADD', set, '1', 'slot' },
  { 'PEXPIRE', set, '1000' },
  { 'ZCOUNT', set, '0', '0' },
  { 'ZREMRANGEBYSCORE', set, '0', '0' },
  { 'ZREM', set, 'slot' },
  { 'DEL', text },
}) do
  redis.call(unpack(command))
end
