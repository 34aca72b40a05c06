-- The bucket is a string: its tokens (negative while requests wait), the time of
-- the last update, and the start of its warm-up, both in microseconds.
local rate = ARGV[1] / ARGV[2]
local burst, warmup, maxWait = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local time = redis.call('time')
local clock = time[1] * 1000000 + time[2]

-- Returns the fraction of rate and burst that applies age microseconds into the warm-up.
local function getWarmupFactor(age)
  if age >= warmup then return 1 end
  return (1 + 2 * age / warmup) / 3
end

-- Returns the integral of getWarmupFactor up to age: the equivalent time at full rate.
local function integrateWarmup(age)
  if age >= warmup then return age - warmup / 3 end
  return age * (1 + age / warmup) / 3
end

local function getCapacity(age)
  return math.max(1, burst * getWarmupFactor(age))
end

-- Returns the idle time after which a bucket equals a new one: the refill time plus warmup.
local function getIdleTTL(tokens)
  return (burst - tokens) / rate + warmup
end

-- Returns the tokens, the time and the start of the warm-up.
local function readBucket(key)
  local tokens, updatedAt, warmupStart = string.match(redis.call('get', key) or '', '^(%S+) (%d+) (%d+)$')
  tokens, updatedAt, warmupStart = tonumber(tokens or ''), tonumber(updatedAt or ''), tonumber(warmupStart or '')
  if not tokens or clock - updatedAt > getIdleTTL(tokens) then
    return getCapacity(0), clock, clock
  end
  local now = math.max(clock, updatedAt) -- No tokens are added if the clock moves backwards.
  tokens = tokens + rate * (integrateWarmup(now - warmupStart) - integrateWarmup(updatedAt - warmupStart))
  return math.min(tokens, getCapacity(now - warmupStart)), now, warmupStart
end

-- Returns how many requests are admitted, the whole tokens before them, and the
-- nanoseconds to the next token and between later ones.
local function countRequests(key, requestCount)
  local tokens, now, warmupStart = readBucket(key)
  local currentRate = rate * getWarmupFactor(now - warmupStart)
  local granted = math.max(0, math.min(tonumber(requestCount), math.floor(tokens + maxWait * currentRate)))
  if granted > 0 then
    local remaining = tokens - granted
    local ttl = math.min(math.ceil((now - clock + getIdleTTL(remaining)) / 1000) + 1, 1e13)
    redis.call('set', key, string.format('%.9f %.0f %.0f', remaining, now, warmupStart), 'px', ttl)
  end
  local wholeTokens = math.floor(tokens)
  local nextToken = now - clock + math.ceil((wholeTokens + 1 - tokens) / currentRate)
  return {granted, wholeTokens, math.min(nextToken * 1000, 4e18), math.min(math.ceil(1000 / currentRate), 4e18)}
end
