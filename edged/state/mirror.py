"""A replica's state. Its log copies the fleet's, and its tables are the fleet's total plus what that still lacks.

So any one replica can fill an empty store, and can tell a repeat while the store is down. Nothing here uses a network.
"""

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from edged.bandit import key_id, unpack
from edged.bandit.counters import Tables
from edged.labels import LabelSet
from edged.state.checkpoint import Checkpoint
from edged.state.folder import StateFolder
from edged.state.ledger import Ledger
from edged.state.log import Entry, FeedbackLog
from edged.state.outbox import Outbox
from edged.state.store import Retention, State

PAGE = 500  # Entries handled at once, while feedback waits.

_FAILURE = "what the fleet has learned was not saved"


class Mirror(State):
    """One thread calls `mirroring` and the methods that it encloses, which are all those here but `save` and `keep`."""

    def __init__(
        self, folder: StateFolder, log: FeedbackLog, saved: Checkpoint, retention: Retention, clock: Callable[[], float]
    ) -> None:
        super().__init__(folder, log, saved, retention, clock)
        self.journal = self.counters.journal = Ledger(clock)  # Learned with no feedback, and not yet in the total.
        self._outbox = Outbox(log)
        self.position = self._outbox.position()
        self._owed: list[range] = []  # Sequences of the entries that were copied, and that the tables lack so far.
        self._in_step = threading.Lock()  # Held while anything is owed, since a checkpoint would then be wrong.

    def save(self) -> None:
        with self._in_step:
            super().save()

    @contextmanager
    def mirroring(self) -> Iterator[None]:
        """What was copied costs nothing to learn if `adopt` follows, since the total has it."""
        with self._in_step:
            try:
                yield
            finally:
                self._learn_owed()

    def copy(self, entries: Sequence[Entry], position: str) -> None:
        with self._editing():
            first = self._log.last_sequence()
            for entry in entries:
                self._claim(unpack(entry.ticket), entry.verdict)
                self._outbox.confirm(entry)
            self._outbox.advance(position)
            copied = range(first, self._log.last_sequence())
        self._owed.append(copied)
        self.position = position

    def rewind(self) -> None:
        with self._editing():
            self._outbox.rewind()
            position = self._outbox.position()
        self.position = position

    def unshared(self, after: int) -> dict[int, Entry]:
        with self._editing():
            return self._outbox.entries(after, PAGE)

    def as_total(self) -> Ledger:
        """These tables as they stand for the fleet's log, up to this replica's position in it."""
        self._learn_owed()
        with self._editing():
            total = Ledger(self.clock, self.counters.snapshot())
            total.learn(self._outbox.entries().values(), sign=-1)
        return total

    def adopt(self, total: Tables) -> None:
        """`total` stands for the fleet's log, up to this replica's position in it."""
        tables = Ledger(self.clock)
        tables.merge(total)
        with self._writing:
            with self._transaction(_FAILURE):
                self._outbox.fill()
                tables.learn(self._outbox.entries().values())
            tables.merge(self.journal.snapshot())
            self.counters.become(tables)
            self._owed.clear()

    def expire(self, issued_before: int) -> None:
        """The fleet takes no more feedback on these tickets."""
        with self._editing():
            self._log.forget_before(issued_before)
            self.forgotten_before = self._log.forgotten_before()
            self._outbox.drop_before(self.forgotten_before)

    def keep(self, keys: Sequence[bytes], label_sets: Sequence[LabelSet], replace_key: bool) -> None:
        """Keep other replicas' ticket keys and label sets. The first key may replace this daemon's own."""
        with self._editing():
            for key in keys:
                self._log.add_key(key)
            if replace_key:
                self._log.drop_key(self.signing_key)
            for labels in label_sets:
                self._log.add_labels(labels, int(self.clock()))
            kept = self._log.keys()
            self.keys, self.signing_key = {key_id(key): key for key in kept}, kept[0]
        self._label_sets.update({labels.id: labels for labels in label_sets})

    def _learn_owed(self) -> None:
        while self._owed:
            with self._editing():
                copied = self._owed[-1]
                entries = list(itertools.islice(self._log.entries_after(copied.start), len(copied)))
            self.counters.learn(entries)
            self._owed.pop()

    @contextmanager
    def _editing(self) -> Iterator[None]:
        with self._writing, self._transaction(_FAILURE):
            self._outbox.fill()
            yield
