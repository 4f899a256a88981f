"""The fleet's store. It puts all feedback in one order, and holds one total of the tables. Replicas can rebuild it.

fleet    a hash: the total, its version, the store's epoch, and the horizon before which tickets have expired
log      a stream of the feedback that counted. The total includes it up to some position
claims   a hash of each ticket's standing verdict, and who sent it
known    a hash of the ticket keys and label sets
"""

import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from edged.bandit import Ticket, Verdict, pack
from edged.errors import InvalidInputError, UnavailableError
from edged.state.log import Entry, verdict_code
from edged.state.mirror import PAGE
from edged.state.outbox import START

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise InvalidInputError("--share needs the fleet extra: in edged's source folder, pip install '.[fleet]'") from None

FORMAT = 1
FLEET, LOG, CLAIMS, KNOWN = (f"edged:{name}" for name in ("fleet", "log", "claims", "known"))

_TIMEOUT_S = 2
_NAMES = "local fleet, log, claims = unpack(KEYS)"

# A ticket's first feedback stands, except that a label replaces a thumb. Sending it again gets the same reply.
_CLAIM = """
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

# A store that has lost a part is emptied, and so refilled.
_VISIT = """
local format, new_epoch, horizon, held_epoch, held_version = unpack(ARGV)
if (redis.call('HGET', fleet, 'format') or format) ~= format then
    return redis.error_reply('ERR it holds a fleet of another format: upgrade edged, or use another database')
end
if redis.call('EXISTS', log, claims) == 1 then redis.call('UNLINK', fleet, log, claims) end
if redis.call('HSETNX', fleet, 'epoch', new_epoch) == 1 then
    redis.call('HSET', fleet, 'format', format, 'version', 0, 'horizon', 0)
end
local epoch, version, found, position = unpack(redis.call('HMGET', fleet, 'epoch', 'version', 'horizon', 'position'))
if tonumber(horizon) > tonumber(found) then redis.call('HSET', fleet, 'horizon', horizon) else horizon = found end
local total = (epoch ~= held_epoch or version ~= held_version) and redis.call('HGET', fleet, 'total')
return {epoch, tonumber(version), redis.call('HINCRBY', fleet, 'visits', 1), tonumber(horizon), position, total}
"""

# Expired feedback is dropped once the total includes it. The entry at the total's position stays, as a landmark.
_PUBLISH = """
local epoch, version, position, total = unpack(ARGV)
local found = redis.call('HMGET', fleet, 'epoch', 'version', 'horizon')
if found[1] ~= epoch or found[2] ~= version then return 0 end
if position ~= '0-0' and #redis.call('XRANGE', log, position, position) == 0 then return 0 end
redis.call('HSET', fleet, 'version', version + 1, 'position', position, 'total', total)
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


class PlaceLostError(UnavailableError):
    """The log no longer has the entry that a reader last saw."""


class Visit(NamedTuple):
    epoch: bytes = b""  # New each time that the store is found empty.
    version: int = 0
    visits: int = 0  # By all replicas.
    horizon: int = 0
    position: str = START
    total: bytes | None = None


class Store:
    """Any thread may call it. Every failure is an UnavailableError, and no message holds the password."""

    def __init__(self, url: str) -> None:
        self.deadline = math.inf  # By `time.monotonic`. No call starts after it.
        self._sender = secrets.token_urlsafe(4)
        self._client = _client(url.strip())
        self._client.response_callbacks.clear()
        self._claim, self._visit, self._publish = (
            self._client.register_script(_NAMES + script) for script in (_CLAIM, _VISIT, _PUBLISH)
        )

    def claim(self, feedback: Sequence[tuple[Ticket, Verdict]]) -> list[bool]:
        """Says for each whether it is the one that stands."""
        rows = [(ticket.id, ticket.issued, pack(ticket), verdict_code(verdict)) for ticket, verdict in feedback]
        return list(map(bool, self._run(self._claim, self._sender, *(field for row in rows for field in row))))

    def visit(self, last: Visit, horizon: int) -> Visit:
        """Raise the horizon, and get the total. It travels only if it is not the one in `last`."""
        reply = self._run(self._visit, FORMAT, secrets.token_hex(8), horizon, last.epoch, last.version)
        epoch, version, visits, horizon, position, total = reply
        total = last.total if (epoch, version) == last[:2] else total
        return Visit(epoch, version, visits, horizon, position.decode() if position else START, total)

    def publish(self, over: Visit, position: str, total: bytes) -> bool:
        """False if another replica was first."""
        return bool(self._run(self._publish, over.epoch, over.version, position, total))

    def pages(self, after: str, until: str = "+") -> Iterator[tuple[list[Entry], str]]:
        """The log's entries, each page with the position of its last."""
        while after != until:
            rows = self._command("XRANGE", LOG, after, until, "COUNT", PAGE)
            full = len(rows) == PAGE
            if after != START and not (rows and rows.pop(0)[0].decode() == after):
                raise PlaceLostError("the store was emptied or rolled back")
            if rows:
                after = rows[-1][0].decode()
                yield [_entry(*fields[1::2]) for _, fields in rows], after
            if not full:
                return

    def known(self) -> set[str]:
        return {name.decode() for name in self._command("HKEYS", KNOWN)}

    def fetch(self, names: Sequence[str]) -> dict[str, bytes]:
        return {name: value for name, value in zip(names, self._command("HMGET", KNOWN, *names), strict=True) if value}

    def announce(self, values: Mapping[str, bytes]) -> None:
        self._command("HSET", KNOWN, *(part for item in values.items() for part in item))

    def close(self) -> None:
        self._client.close()

    def _command(self, *words: object) -> Any:
        return self._call(self._client.execute_command, *words)

    def _run(self, script: Any, *arguments: object) -> Any:
        return self._call(script, (FLEET, LOG, CLAIMS), arguments)

    def _call(self, function: Any, *arguments: object) -> Any:
        if time.monotonic() > self.deadline:
            raise UnavailableError("the daemon stopped before it had caught up with the store")
        try:
            return function(*arguments)
        except (redis.RedisError, OSError) as error:
            reason = str(error).partition(", with args")[0]  # A server may quote the command, which may be AUTH.
            if password := self._client.connection_pool.connection_kwargs.get("password"):
                reason = reason.replace(password, "***")
            raise UnavailableError(f"cannot use the store: {reason[:300]}") from None


def _entry(ticket_id: bytes, issued: bytes, ticket: bytes, verdict: bytes, undoes: bytes) -> Entry:
    return Entry.of(ticket_id, int(issued), ticket, int(verdict), int(undoes) if undoes else None)


def _client(url: str) -> redis.Redis:
    """A stray character in a password turns the rest of it into a host or a path, which an error would then quote."""
    try:
        parts = urlsplit(url)
        whole = re.fullmatch(r"(/\d*)?", parts.path) and not parts.fragment and "@" not in parts.query
        if parts.scheme in ("redis", "rediss") and parts.hostname and whole:
            timeouts = {"socket_timeout": _TIMEOUT_S, "socket_connect_timeout": _TIMEOUT_S}
            client = redis.Redis.from_url(url, protocol=2, retry=Retry(NoBackoff(), 0), **timeouts)
            client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)  # Checks the options.
            return client
    except (ValueError, TypeError, redis.RedisError):
        pass
    raise InvalidInputError(
        "--share takes redis://[USER:PASSWORD@]HOST:PORT[/DB], or rediss:// for TLS with options such as "
        "?ssl_ca_certs=FILE. In a password, write / as %2F, ? as %3F, # as %23 and % as %25"
    )
