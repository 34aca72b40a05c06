-- Writes each key unless it holds a higher timestamp, and never shortens its TTL.
-- ARGV holds for each key a value, a TTL in milliseconds, and what to write if the
-- key is absent: '=' for the same value, '' for nothing, or another value.
local function parseTimestamp(value)
  local timestamp = type(value) == 'string' and tonumber(string.match(value, '^1 (%d+) ') or '')
  return timestamp and timestamp < 2 ^ 53 and timestamp or -1
end

for i, key in ipairs(KEYS) do
  local value, oldTTL = ARGV[3 * i - 2], redis.call('pttl', key)
  local ttl = math.max(tonumber(ARGV[3 * i - 1]), oldTTL)
  local isTombstone = #value == 19 and parseTimestamp(value) > 0
  if oldTTL == -2 and ARGV[3 * i] ~= '=' then
    value = ARGV[3 * i]
  end
  local isOutdated = value == '' or parseTimestamp(redis.pcall('getrange', key, 0, 18)) > parseTimestamp(value)
  -- At maxmemory, Redis allows SET after a write that cannot use memory.
  if isOutdated or isTombstone then
    redis.call('pexpire', key, ttl)
  end
  if not isOutdated then
    redis.call('set', key, value, 'px', ttl)
  end
end
return 0
