-- Returns the key's value, or '' if the key is absent or is not a string.
local value = redis.pcall('get', KEYS[1])
return type(value) == 'string' and value or ''
