-- The log is a list of the times of admitted requests, oldest first, in
-- microseconds. Unlike a set, it can hold several requests with the same time.
local limit, period = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('time')
local clock = time[1] * 1000000 + time[2]

local function readTimestamp(key, i)
  return tonumber(redis.call('lindex', key, i)) or error('entry is not an integer')
end

-- Returns how many entries are no later than cutoff. They are usually few, so
-- this is an exponential search from the front, then a binary search.
local function countExpired(key, length, cutoff)
  local low, high = 0, 1
  while high <= length and readTimestamp(key, high - 1) <= cutoff do
    low, high = high, high * 2
  end
  high = math.min(high - 1, length)
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if readTimestamp(key, middle - 1) <= cutoff then low = middle else high = middle - 1 end
  end
  return low
end

local function appendEntries(key, now, entryCount)
  local entry = string.format('%.0f', now)
  while entryCount > 0 do
    local entries = {}
    for i = 1, math.min(entryCount, 500) do entries[i] = entry end
    redis.call('rpush', key, unpack(entries))
    entryCount = entryCount - #entries
  end
  redis.call('pexpire', key, math.ceil((now - clock + period) / 1000))
end

-- Returns the quota available before these requests, and the microseconds until it grows.
local function countRequests(key, requestCount)
  local now, used = clock, redis.call('llen', key)
  if used > 0 then
    now = math.max(now, readTimestamp(key, -1)) -- Keeps the log sorted if the clock moves backwards.
    local expiredCount = countExpired(key, used, now - period)
    if expiredCount > 0 then
      redis.call('ltrim', key, expiredCount, -1)
      used = used - expiredCount
    end
  end
  local available = math.max(limit - used, 0)
  if available > 0 then
    appendEntries(key, now, math.min(tonumber(requestCount), available))
  end
  local oldest = used > 0 and readTimestamp(key, math.max(used - limit, 0)) or now
  return {available, oldest + period - clock}
end
