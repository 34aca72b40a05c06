
-- Appended to ulule's script, which is wrapped as increment(KEYS, ARGV).
local limit, period = tonumber(ARGV[1]), math.ceil(ARGV[2] / 1000)
-- Redis is slow to turn numbers into arguments, so these stay text.
local keys, args = {}, {'', string.format('%.0f', period)}

-- Returns the count including these requests, and the window's TTL in milliseconds.
local function countRequests(key, requestCount)
  keys[1], args[1] = key, requestCount
  local result = increment(keys, args)
  if result[2] == 0 then
    -- Redis keeps a key through its last millisecond, which would extend
    -- every window by 1ms.
    redis.call('del', key)
    result = increment(keys, args)
  elseif result[2] < 0 or result[2] > period then
    redis.call('pexpire', key, args[2])
    result[2] = period
  end
  -- ulule counts rejected requests, which would use up a quota that is raised later.
  if result[1] > limit then
    redis.call('decrby', key, math.min(tonumber(requestCount), result[1] - limit))
  end
  return result
end
