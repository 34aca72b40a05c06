-- Runs every command that the other scripts use, on a temporary key, and names those
-- that the user may not run, which Redis's own error does not. SET comes first, because
-- a server that is out of memory rejects only the first write of a script.
local key = KEYS[1]
local commands = {
  {'set', key, 1, 'px', 1000}, {'get', key}, {'getrange', key, 0, 0}, {'incrby', key, 1}, {'decrby', key, 1},
  {'pttl', key}, {'type', key}, {'time'}, {'del', key},
  {'rpush', key, 1}, {'llen', key}, {'lindex', key, 0}, {'ltrim', key, 1, 0}, {'del', key},
  {'hset', key, 1, 1}, {'hget', key, 1}, {'hgetall', key}, {'hdel', key, 1}, {'del', key},
  {'zadd', key, 1, 1}, {'zcard', key}, {'zscore', key, 1}, {'zrangebyscore', key, 0, 1},
  {'zremrangebyscore', key, 0, 0}, {'zrem', key, 1}, {'del', key},
  {'xadd', key, '*', 1, 1}, {'xlen', key}, {'xrange', key, '-', '+'}, {'pexpire', key, 1000}, {'del', key},
}
local denied, isListed = {}, {}
for _, command in ipairs(commands) do
  local reply, name = redis.pcall(unpack(command)), string.upper(command[1])
  local message = type(reply) == 'table' and reply.err
  if message and not string.find(message, 'WRONGTYPE') then -- WRONGTYPE follows a denied DEL.
    if not (string.find(message, "can't run this command") or string.find(message, 'no permissions')
        or string.find(message, 'Unknown Redis command')) then
      return reply
    elseif not isListed[name] then
      denied[#denied + 1], isListed[name] = name, true
    end
  end
end
if #denied > 0 then
  return {err = 'NOPERM the Redis user may not run ' .. table.concat(denied, ', ') .. ': see the ACL in docs/fleet.md'}
end
return 0
