"""The fleet's store. It puts all feedback in one order, and holds one total. Any replica can rebuild it."""

import math
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from edged.bandit import Ticket, Verdict, pack
from edged.errors import InvalidInputError, UnavailableError
from edged.fleet.scripts import CLAIM, CLAIMS, FLEET, KNOWN, LOG, PUBLISH, VISIT
from edged.fleet.total import Parcels
from edged.state.log import Entry, verdict_code
from edged.state.mirror import PAGE
from edged.state.outbox import START

try:
    import redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry
except ImportError:
    raise InvalidInputError("--share needs the fleet extra: in edged's source folder, pip install '.[fleet]'") from None


_TIMEOUT_S = 2


class PlaceLostError(UnavailableError):
    """The log no longer has the entry that a reader last saw."""


class Visit(NamedTuple):
    epoch: bytes = b""  # New each time that the store is found empty.
    version: int = 0
    visits: int = 0  # By all replicas.
    horizon: int = 0
    position: str = START


class Store:
    """Any thread may call it. Every failure is an UnavailableError, and no message holds the password."""

    def __init__(self, url: str) -> None:
        self.deadline = math.inf  # By `time.monotonic`. No call starts after it.
        self._sender = secrets.token_urlsafe(4)
        self._client = _client(url.strip())
        self._client.response_callbacks.clear()
        self._claim, self._visit, self._publish = (
            self._client.register_script(script) for script in (CLAIM, VISIT, PUBLISH)
        )

    def claim(self, feedback: Sequence[tuple[Ticket, Verdict]]) -> list[bool]:
        """Says for each whether it is the one that stands."""
        rows = [(ticket.id, ticket.issued, pack(ticket), verdict_code(verdict)) for ticket, verdict in feedback]
        return list(map(bool, self._run(self._claim, self._sender, *chain(*rows))))

    def visit(self, horizon: int, held: Iterable[bytes]) -> tuple[Visit, Parcels]:
        """Raise the horizon, and get the total. The parcels that are `held` come empty."""
        *numbers, position, parcels = self._run(self._visit, secrets.token_hex(8), horizon, *held)
        return Visit._make([*numbers, position.decode() if position else START]), dict(parcels)

    def publish(self, over: Visit, position: str, parcels: Parcels) -> bool:
        """False if another replica was first."""
        return bool(self._run(self._publish, over.epoch, over.version, position, *chain(*parcels.items())))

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
        self._command("HSET", KNOWN, *chain(*values.items()))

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
