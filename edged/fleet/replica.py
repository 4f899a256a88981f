"""The state of a daemon that was started with `--share`. Infer never comes here."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

from edged.bandit import Ticket, Verdict
from edged.errors import UnavailableError, UnknownTicketError
from edged.fleet.exchange import Exchange
from edged.fleet.store import Store
from edged.labels import LabelSet
from edged.logs import Problems
from edged.state.checkpoint import Checkpoint
from edged.state.folder import StateFolder
from edged.state.log import FeedbackLog
from edged.state.mirror import Mirror
from edged.state.store import Retention, open_with
from edged.upkeep import attempt, repeating

_TICK_S = 1
_EXCHANGES_PER_S = 10  # In a whole fleet, however large.
_CPU_SHARE = 0.02  # Of one core, for exchanges.
_MAX_PAUSE_S = 30
_PATIENCE_S = 0.5  # How long a call waits for the store.
_SETTLING_S = 5  # After an outage, how long the other replicas may take to announce their keys.
_LEAVING_S = 2


class Replica(Mirror):
    def __init__(
        self,
        store: Store,
        folder: StateFolder,
        log: FeedbackLog,
        saved: Checkpoint,
        retention: Retention,
        clock: Callable[[], float],
    ) -> None:
        super().__init__(folder, log, saved, retention, clock)
        self.reachable = False  # Calls leave the store alone until an exchange has found it again.
        self._store, self._exchange = store, Exchange(self, store)
        self._key_unused = folder.is_new
        self._errands = ThreadPoolExecutor(2, "store")  # A socket's timeout does not cover looking up a name.
        self._asking = asyncio.Lock()
        self._due = self._asked = self._failed = -math.inf

    def record(self, feedback: Sequence[tuple[Ticket, Verdict]]) -> list[bool]:
        """The disk comes first. The store then knows of repeats that were sent elsewhere since the last exchange."""
        counted = super().record(feedback)
        if new := [place for place, counts in enumerate(counted) if counts]:

            def claim() -> None:
                for place, stands in zip(new, self._store.claim([feedback[place] for place in new]), strict=True):
                    counted[place] = stands

            self._briefly(claim)
        return counted.copy()

    def save_labels(self) -> None:
        """The other replicas can find a label set before any ticket names it."""
        if self._unsaved_labels:
            self._briefly(self._introduce)
        super().save_labels()

    async def expect(self, text: str) -> None:
        """Ask the store about a key or label set that is not known here. Calls that arrive together ask once."""
        arrived = time.monotonic()
        if self._knows(text):
            return
        async with self._asking:
            if self._asked < arrived:
                self._asked = time.monotonic()
                await asyncio.to_thread(self._briefly, self._introduce)
        if not self._knows(text) and (not self.reachable or time.monotonic() < self._failed + _SETTLING_S):
            raise UnavailableError("the ticket may be another replica's, and the store cannot say yet: retry later")

    def exchange(self) -> None:
        replace_key, self._key_unused = self._key_unused, False
        try:
            self._introduce(replace_key)
            self.reachable = True
            self._exchange.run()
        except UnavailableError:
            self._lose_store()
            raise

    def exchange_if_due(self) -> None:
        """Visits by others tell how large the fleet is, and each replica slows down to keep the store's load level."""
        if self.reachable and time.monotonic() < self._due:
            return
        visits, started_s, steady = self._exchange.visit.visits, time.thread_time(), self.reachable
        self.exchange()
        replicas = self._exchange.visit.visits - visits
        pause_s = max(replicas / _EXCHANGES_PER_S, (time.thread_time() - started_s) / _CPU_SHARE)
        self._due = time.monotonic() + steady * min(pause_s, _MAX_PAUSE_S)

    def close(self) -> None:
        self._errands.shutdown(wait=False, cancel_futures=True)

    def _introduce(self, replace_key: bool = False) -> None:
        """A new replica signs with a key that the fleet already has, so that keys do not pile up."""
        stored = self._store.known()
        if missing := sorted(stored - self._known().keys()):
            found = self._store.fetch(missing)
            keys = [value for name, value in found.items() if name.startswith("key:")]
            label_sets = [LabelSet(json.loads(value)) for name, value in found.items() if name.startswith("labels:")]
            self.keep(keys, label_sets, replace_key and bool(keys))
        if news := {name: value for name, value in self._known().items() if name not in stored}:
            self._store.announce(
                {name: json.dumps(it.names).encode() if isinstance(it, LabelSet) else it for name, it in news.items()}
            )

    def _known(self) -> dict[str, bytes | LabelSet]:
        keys = {f"key:{name.hex()}": key for name, key in self.keys.items()}
        return {**keys, **{f"labels:{name}": labels for name, labels in self._label_sets.copy().items()}}

    def _knows(self, text: str) -> bool:
        try:
            self.read_ticket(text)
        except UnknownTicketError as error:
            return "unknown" not in str(error)  # The store cannot help one that is forged or expired.
        return True

    def _briefly(self, errand: Callable[[], None]) -> None:
        if self.reachable:
            future = self._errands.submit(errand)
            try:
                future.result(_PATIENCE_S)
            except (UnavailableError, TimeoutError):
                future.cancel()
                self._lose_store()

    def _lose_store(self) -> None:
        self.reachable, self._failed = False, time.monotonic()


@contextmanager
def open_replica(
    store: Store, folder: StateFolder, retention: Retention, clock: Callable[[], float] = time.time
) -> Iterator[Replica]:
    """A replica that exchanges only when it is told to."""
    build = partial(Replica, store, folder, retention=retention, clock=clock)
    with closing(store), open_with(folder, build) as replica, closing(replica):
        yield replica


@contextmanager
def sharing(url: str, folder: StateFolder, retention: Retention, problems: Problems) -> Iterator[Replica]:
    """A replica that starts with what the fleet knows, if the store is up, and then keeps in step."""
    store = Store(url)
    with open_replica(store, folder, retention) as replica:
        attempt("fleet", replica.exchange, problems)
        with repeating("fleet", replica.exchange_if_due, _TICK_S, problems):
            try:
                yield replica
            finally:
                store.deadline = time.monotonic() + _LEAVING_S
        if replica.reachable:
            attempt("fleet", replica.exchange, problems)
