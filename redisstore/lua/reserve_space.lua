-- Reserves space for the names of a Put. KEYS holds a sorted set of names by expiry,
-- and a hash of their sizes, where 0 is a name that has only been a tombstone. The
-- hash also has the two totals, and the highest timestamp of an omitted tombstone.
-- ARGV holds the byte budget and a tombstone's size, then for each unit its kind, its
-- timestamp and its number of names, and for each name the name, size and TTL.
-- The reply is that highest timestamp, 1 if Redis is out of memory, and for each unit 1 or 0.
local expiries, sizes = KEYS[1], KEYS[2]
local budget, tombstoneSize = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('time')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function formatInteger(n) return string.format('%.0f', n) end

local firstWrite = redis.pcall('hset', sizes, 'format', 1)
local isOutOfMemory = type(firstWrite) == 'table' and string.find(firstWrite.err or '', 'OOM') ~= nil
redis.call('zrem', expiries, '') -- After a write that cannot use memory, Redis allows the others.
if redis.call('zcard', expiries) == 0 or not redis.call('hget', sizes, 'entries') then
  -- One key may have been evicted without the other.
  local omitted = redis.call('hget', sizes, 'omitted')
  redis.call('del', expiries, sizes)
  redis.call('hset', sizes, 'omitted', omitted or 0)
end
local function readNumber(field) return tonumber(redis.call('hget', sizes, field) or '') end
local entryBytes, tombstoneBytes, omitted = readNumber('entries') or 0, readNumber('tombstones') or 0, readNumber('omitted')

-- Adds sign times a name's size, which may be nil, to its total.
local function adjustTotals(size, sign)
  if size == 0 then
    tombstoneBytes = tombstoneBytes + sign * tombstoneSize
  elseif size then
    entryBytes = entryBytes + sign * size
  end
end

for _, name in ipairs(redis.call('zrangebyscore', expiries, '-inf', formatInteger(now), 'limit', 0, 2048)) do
  adjustTotals(readNumber(name), -1)
  redis.call('hdel', sizes, name)
  redis.call('zrem', expiries, name)
end

local reply, index, longestTTL = {'', isOutOfMemory and 1 or 0}, 3, redis.call('pttl', sizes)
while index <= #ARGV do
  local kind, first, last = ARGV[index], index + 3, index + 3 * ARGV[index + 2]
  local growth, isNew = 0, false
  for i = first, last, 3 do
    local size = readNumber(ARGV[i])
    growth, isNew = growth + math.max(ARGV[i + 1] - (size or 0), 0), isNew or not size
    longestTTL = math.max(longestTTL, tonumber(ARGV[i + 2]))
  end
  -- Tombstones get a quarter of the budget. New entries leave an eighth for existing ones to grow.
  local isReserved = kind == 'marker'
  if kind == 'tombstone' then
    isReserved = not isNew or not isOutOfMemory and tombstoneBytes + tombstoneSize <= budget / 4
    omitted = isReserved and omitted or math.max(omitted, tonumber(ARGV[index + 1]))
  elseif kind == 'entry' then
    isReserved = not isOutOfMemory and (growth == 0 or entryBytes + growth <= budget * (isNew and 5 or 6) / 8)
  end
  for i = first, isReserved and last or 0, 3 do
    local name, oldSize = ARGV[i], readNumber(ARGV[i])
    local size = math.max(oldSize or 0, tonumber(ARGV[i + 1]))
    adjustTotals(oldSize, -1)
    adjustTotals(size, 1)
    redis.call('hset', sizes, name, formatInteger(size))
    local expiry = math.max(tonumber(redis.call('zscore', expiries, name) or 0), now + ARGV[i + 2])
    redis.call('zadd', expiries, formatInteger(expiry), name)
  end
  reply[#reply + 1], index = isReserved and 1 or 0, last + 3
end

reply[1] = formatInteger(omitted)
redis.call('hset', sizes, 'entries', formatInteger(entryBytes), 'tombstones', formatInteger(tombstoneBytes), 'omitted', reply[1])
redis.call('pexpire', sizes, formatInteger(longestTTL))
redis.call('pexpire', expiries, formatInteger(longestTTL))
return reply
