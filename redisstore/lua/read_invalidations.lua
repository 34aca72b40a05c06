-- Reads a page of the invalidation stream. ARGV holds the first ID to read, the
-- page size and the stream's maximum length. The reply is the next ID to read,
-- then "gap" if unread messages may have been trimmed or else "", then the messages.
local key, startID = KEYS[1], ARGV[1]
local reply = {startID, ''}
if redis.call('type', key).ok ~= 'stream' then
  return reply
end

local page = redis.call('xrange', key, startID, '+', 'count', ARGV[2])
if #page > 0 and redis.call('xlen', key) >= tonumber(ARGV[3])
    and redis.call('xrange', key, '-', '+', 'count', 1)[1][1] == page[1][1] then
  reply[2] = 'gap'
end
for _, entry in ipairs(page) do
  local ms, sequence = string.match(entry[1], '(%d+)-(%d+)')
  reply[1] = ms .. '-' .. (sequence + 1)
  if entry[2][1] == '1' then
    reply[#reply + 1] = entry[2][2]
  end
end
return reply
