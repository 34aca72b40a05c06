
-- Appended to each counter script. ARGV holds the limit's count, period, burst,
-- warm-up and maximum wait (times in microseconds), then the number of requests
-- for each key, which countRequests receives as text. The reply is the
-- concatenated results of countRequests for each key.
local reply, replyLength = {}, 0
for i, key in ipairs(KEYS) do
  local requestCount = ARGV[5 + i]
  local ok, result = pcall(countRequests, key, requestCount)
  if not ok then
    -- A counter that cannot be parsed is reset. Any other error is returned.
    local message = type(result) == 'table' and result.err or tostring(result)
    if not (string.find(message, 'WRONGTYPE') or string.find(message, 'not an integer')) then
      return {err = message}
    end
    redis.call('del', key)
    result = countRequests(key, requestCount)
  end
  for j = 1, #result do
    reply[replyLength + j] = result[j]
  end
  replyLength = replyLength + #result
end
return reply
