-- Renews a replica's membership, and returns the number of replicas. KEYS holds the
-- sorted set of replica IDs by expiry, and this replica's record. ARGV holds its ID,
-- its record, the TTL in milliseconds (0 removes the replica), and its Unix milliseconds.
local ttl = tonumber(ARGV[3])
-- A user that may not run TIME is down for limits, which is when the count matters.
local time = redis.pcall('time')
local now = time.err and tonumber(ARGV[4]) or time[1] * 1000 + math.floor(time[2] / 1000)

-- At maxmemory, Redis allows any write in a script whose first write cannot use memory.
redis.call('del', KEYS[2])
if redis.call('type', KEYS[1]).ok ~= 'zset' then
  redis.call('del', KEYS[1])
end
if ttl == 0 then
  return redis.call('zrem', KEYS[1], ARGV[1])
end
redis.call('zremrangebyscore', KEYS[1], '-inf', string.format('%.0f', now))
redis.call('zadd', KEYS[1], string.format('%.0f', now + ttl), ARGV[1])
redis.call('pexpire', KEYS[1], ARGV[3])
redis.call('set', KEYS[2], ARGV[2], 'px', ARGV[3])
return redis.call('zcard', KEYS[1])
