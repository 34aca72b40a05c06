-- Returns the program that owns the prefix, or '' if none does. ARGV holds this
-- program's name, the key's TTL in milliseconds, and '1' if it may become the owner.
local program, ttl = ARGV[1], tonumber(ARGV[2])
local owner = redis.pcall('get', KEYS[1])
if type(owner) ~= 'string' or owner == '' then
  if ARGV[3] ~= '1' then
    return ''
  end
  redis.call('set', KEYS[1], program, 'px', ARGV[2])
  return program
end
if owner == program and redis.call('pttl', KEYS[1]) < ttl - 60000 then
  redis.call('pexpire', KEYS[1], ARGV[2])
end
return owner
