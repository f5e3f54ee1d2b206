"""The Lua that keeps token buckets and slots in Redis. `counters.py` does the same in one process without it."""

# A process that is waiting for a slot asks many times within this. If it stops, it loses its place.
PLACE_LEASE_SECONDS = 0.5

_SHARED = b"""
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function level_of(name, size)
    local stored = redis.call('HMGET', name, 'level', 'at')
    return math.min(size, (stored[1] or size) + math.max(0, now - (stored[2] or now)) * size / 60)
end
local function store(name, size, level)
    redis.call('HSET', name, 'level', tostring(level), 'at', string.format('%.6f', now))
    redis.call('EXPIRE', name, math.ceil((size - level) * 60 / size) + 1)
end
local function lease(name, holder, seconds)
    redis.call('ZADD', name, now + seconds, holder)
    redis.call('EXPIRE', name, math.ceil(seconds))
end
local function in_use(name)
    return redis.call('ZCOUNT', name, now, '+inf') + redis.call('ZCOUNT', name .. ' preemptible', now, '+inf')
end
local function width_of(amount) return tonumber(string.match(amount, 'x(%d+)') or 1) end
local function member(number) return number == 1 and ARGV[1] or ARGV[1] .. '+' .. number end
"""
# The preemptible members that are over a size, the last in order first. Every process hears of them.
_SURPLUS = b"""
local function surplus_of(name, over)
    local members = over > 0 and redis.call('ZRANGEBYSCORE', name .. ' preemptible', now, '+inf') or {}
    if #members == 0 then return '' end
    table.sort(members)
    local surplus = table.concat(members, ' ', math.max(1, #members - over + 1))
    redis.pcall('PUBLISH', 'draftline:surplus', surplus)
    return surplus .. ' '
end
"""
# The next four are given a holder, a lease, a process, its place in line, and for each name a size and an amount.
# The amount is empty for slots, and "line" for slots that processes take in turn: each is kept for one that is ahead.
# It is "room" or "count" for slots that are only counted. A claim on several slots adds their number, as in "linex4".
TAKE = (
    _SHARED
    + _SURPLUS
    + b"""
local process, place = ARGV[3], tonumber(ARGV[4])
local function ahead_in(line, but, place)
    local count, waiting = 0, redis.call('HGETALL', line)
    for at = 1, #waiting, 2 do
        local theirs, ends, amount = string.match(waiting[at + 1], '(%%S+) (%%S+)(.*)')
        if tonumber(ends) < now then redis.call('HDEL', line, waiting[at])
        elseif waiting[at] ~= but and tonumber(theirs) < place then count = count + width_of(amount) end
    end
    return count
end
local left, taken, surplus = {}, true, ''
for index, name in ipairs(KEYS) do
    local size, amount = tonumber(ARGV[2 * index + 3]), ARGV[2 * index + 4]
    if tonumber(amount) then
        left[index] = level_of(name, size)
    elseif string.find(amount, '^count') then
        left[index] = size - in_use(name) - width_of(amount)
    elseif string.find(amount, '^room') then
        left[index] = ahead_in(name .. ' line', '', math.huge) > 0 and 0 or size - in_use(name) - width_of(amount) + 1
    else
        redis.call('ZREMRANGEBYSCORE', name, '-inf', now)
        left[index] = size - redis.call('ZCARD', name) + (redis.call('ZSCORE', name, ARGV[1]) and 1 or 0)
    end
    if string.find(amount, '^line') then
        left[index] = left[index] - ahead_in(name .. ' line', process, place)
        if taken and left[index] < 1 then
            redis.call('HSET', name .. ' line', process, string.format('%%s %%.6f %%s', ARGV[4], now + %g, amount))
            redis.call('EXPIRE', name .. ' line', 60)
        end
    end
    taken = taken and (left[index] >= 1 or amount:sub(1, 5) == 'count')
end
for index, name in ipairs(taken and KEYS or {}) do
    local size, amount = tonumber(ARGV[2 * index + 3]), ARGV[2 * index + 4]
    if tonumber(amount) then
        left[index] = left[index] - tonumber(amount)
        if tonumber(amount) > 0 then store(name, size, left[index]) end
    elseif string.find(amount, '^count') then
        surplus = surplus .. surplus_of(name, -left[index])
    elseif not string.find(amount, '^room') then
        left[index] = left[index] - width_of(amount)
        for number = 1, width_of(amount) do lease(name, member(number), ARGV[2]) end
    end
    if string.find(amount, '^line') then redis.call('HDEL', name .. ' line', process) end
end
return (taken and '1 ' or '0 ') .. table.concat(left, ' ') .. ';' .. surplus
"""
    % PLACE_LEASE_SECONDS
)
FIRST_WITH_ROOM = (
    _SHARED
    + b"""
for index, name in ipairs(KEYS) do
    local amount = ARGV[2 * index + 4]
    local held = string.find(amount, '^room') and in_use(name) or redis.call('ZCOUNT', name, now, '+inf')
    if held + width_of(amount) <= tonumber(ARGV[2 * index + 3]) then return tostring(index - 1) end
end
return ''
"""
)
SURPLUS = (
    _SHARED
    + _SURPLUS
    + b"""
local surplus = ''
for index, name in ipairs(KEYS) do surplus = surplus .. surplus_of(name, in_use(name) - ARGV[2 * index + 3]) end
return surplus
"""
)
RELEASE = (
    _SHARED
    + b"""
for index, name in ipairs(KEYS) do
    local size, amount = tonumber(ARGV[2 * index + 3]), tonumber(ARGV[2 * index + 4])
    if amount then store(name, size, level_of(name, size) - amount) else
        for number = 1, width_of(ARGV[2 * index + 4]) do redis.call('ZREM', name, member(number)) end
    end
end
return 1
"""
)
# It adds as well as extends, which puts back slots taken while Redis was down or lost in its restart.
RENEW = _SHARED + b"for index, name in ipairs(KEYS) do lease(name, ARGV[index + 1], ARGV[1]) end return 1"
