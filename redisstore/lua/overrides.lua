-- Writes each value whose version is higher than the stored one, and returns the
-- hash as pairs of name and value. ARGV holds the hash's TTL and the expiry time
-- up to which values are deleted, both in milliseconds, then the pairs to write.
local key, ttl, expiryCutoff = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])

local function parseValue(value)
  local version, expiresAt = string.match(value or '', '^1 (%d+) (%-?%d+) ')
  if version and #version == 20 then
    return version, tonumber(expiresAt)
  end
end

local keyType = redis.call('type', key).ok
if keyType ~= 'hash' and keyType ~= 'none' then
  redis.call('del', key)
end
for i = 3, #ARGV, 2 do
  local storedVersion = parseValue(redis.call('hget', key, ARGV[i]))
  if not storedVersion or storedVersion < parseValue(ARGV[i + 1]) then
    redis.call('hset', key, ARGV[i], ARGV[i + 1])
  end
end

local fields = redis.call('hgetall', key)
for i = 1, #fields, 2 do
  local _, expiresAt = parseValue(fields[i + 1])
  if expiresAt and expiresAt ~= 0 and expiresAt <= expiryCutoff then
    redis.call('hdel', key, fields[i])
  end
end
if #fields > 0 and redis.call('pttl', key) < ttl - 60000 then
  redis.call('pexpire', key, ttl)
end
return fields
