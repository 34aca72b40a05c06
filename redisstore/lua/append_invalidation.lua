-- Appends an invalidation message to the stream. ARGV holds the stream's maximum
-- length, its TTL in milliseconds, and the message.
local keyType = redis.call('type', KEYS[1]).ok
if keyType ~= 'stream' and keyType ~= 'none' then
  redis.call('del', KEYS[1])
end
-- At maxmemory, Redis allows XADD after a write that cannot use memory.
redis.call('pexpire', KEYS[1], ARGV[2])
redis.call('xadd', KEYS[1], 'maxlen', ARGV[1], '*', '1', ARGV[3])
return redis.call('pexpire', KEYS[1], ARGV[2])
