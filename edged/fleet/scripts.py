"""What the store holds, and the Lua scripts that change it, each in one atomic step.

fleet    a hash: the total's parcels, its version, the store's epoch, and the horizon of expired tickets
log      a stream of the feedback that counted. The total includes it up to some position
claims   a hash of each ticket's standing verdict, and who sent it
known    a hash of the ticket keys and label sets
"""

FORMAT = 1
FLEET, LOG, CLAIMS, KNOWN = (f"edged:{name}" for name in ("fleet", "log", "claims", "known"))

# Every script starts with this. A store that has lost a part is emptied, and so refilled.
_START = f"""
local fleet, log, claims = unpack(KEYS)
if (redis.call('HGET', fleet, 'format') or '{FORMAT}') ~= '{FORMAT}' then
    return redis.error_reply('ERR it holds a fleet of another format: upgrade edged, or use another database')
end
if redis.call('EXISTS', log, claims) == 1 then redis.call('UNLINK', fleet, log, claims) end
redis.call('HSETNX', fleet, 'format', {FORMAT})
"""

# A ticket's first feedback stands, except that a label replaces a thumb. Sending it again gets the same reply.
CLAIM = (
    _START
    + """
local horizon, replies = tonumber(redis.call('HGET', fleet, 'horizon') or 0), {}
for at = 2, #ARGV, 4 do
    local id, issued, ticket, verdict = unpack(ARGV, at, at + 3)
    local mine, held = verdict .. ' ' .. ARGV[1], redis.call('HGET', claims, id)
    local thumb = held and held:match('%S+') or ''
    if tonumber(issued) >= horizon and (not held or tonumber(thumb) < 0 and tonumber(verdict) >= 0) then
        redis.call('XADD', log, '*', 'id', id, 'issued', issued, 'ticket', ticket, 'verdict', verdict, 'undoes', thumb)
        redis.call('HSET', claims, id, mine)
        held = mine
    end
    table.insert(replies, held == mine and 1 or 0)
end
return replies
"""
)

VISIT = (
    _START
    + """
local new_epoch, horizon = unpack(ARGV, 1, 2)
if redis.call('HSETNX', fleet, 'epoch', new_epoch) == 1 then redis.call('HSET', fleet, 'version', 0, 'horizon', 0) end
local epoch, version, found, position = unpack(redis.call('HMGET', fleet, 'epoch', 'version', 'horizon', 'position'))
if tonumber(horizon) > tonumber(found) then redis.call('HSET', fleet, 'horizon', horizon) else horizon = found end
local held, parcels = {}, {}
for at = 3, #ARGV do held['#' .. ARGV[at]] = '' end
for _, field in ipairs(redis.call('HKEYS', fleet)) do
    if field:match('^#') then table.insert(parcels, {field:sub(2), held[field] or redis.call('HGET', fleet, field)}) end
end
return {epoch, tonumber(version), redis.call('HINCRBY', fleet, 'visits', 1), tonumber(horizon), position, parcels}
"""
)

# Expired feedback is dropped once the total includes it. The entry at the total's position stays, as a landmark.
PUBLISH = (
    _START
    + """
local epoch, version, position = unpack(ARGV, 1, 3)
local found = redis.call('HMGET', fleet, 'epoch', 'version', 'horizon')
if found[1] ~= epoch or found[2] ~= version then return 0 end
if position ~= '0-0' and #redis.call('XRANGE', log, position, position) == 0 then return 0 end
redis.call('HSET', fleet, 'version', version + 1, 'position', position)
local kept = {}
for at = 4, #ARGV, 2 do
    kept['#' .. ARGV[at]] = true
    if ARGV[at + 1] ~= '' then redis.call('HSET', fleet, '#' .. ARGV[at], ARGV[at + 1]) end
end
for _, field in ipairs(redis.call('HKEYS', fleet)) do
    if field:match('^#') and not kept[field] then redis.call('HDEL', fleet, field) end
end
for _ = 1, 2000 do
    local oldest = redis.call('XRANGE', log, '-', position, 'COUNT', 1)[1]
    if not oldest or oldest[1] == position then break end
    local _, id, _, issued, _, _, _, verdict = unpack(oldest[2])
    if tonumber(issued) >= tonumber(found[3]) then break end
    redis.call('XTRIM', log, 'MAXLEN', redis.call('XLEN', log) - 1)
    if (redis.call('HGET', claims, id) or ''):match('%S+') == verdict then redis.call('HDEL', claims, id) end
end
return 1
"""
)
