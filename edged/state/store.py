"""Learned state: counter tables that always equal their last checkpoint plus the feedback logged since."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from edged.bandit import Ticket, Verdict, key_id, pack, unseal
from edged.disk import write_atomically
from edged.errors import StateError, UnknownTicketError
from edged.labels import LabelSet
from edged.state import checkpoint
from edged.state.checkpoint import Checkpoint
from edged.state.folder import StateFolder
from edged.state.ledger import Ledger
from edged.state.log import Entry, FeedbackLog

S = TypeVar("S", bound="State")


@dataclass(frozen=True)
class Retention:
    ticket_s: float = 30 * 86400
    max_feedback: int = 5_000_000


class State:
    """Any thread may call any method, but only one calls `save`. Reading a ticket never waits for the disk."""

    def __init__(
        self, folder: StateFolder, log: FeedbackLog, saved: Checkpoint, retention: Retention, clock: Callable[[], float]
    ) -> None:
        self.folder, self.retention, self.clock = folder, retention, clock
        self.counters = Ledger(clock, saved.tables)
        self.keys = {key_id(key): key for key in log.keys()}  # noqa: SIM118
        self.signing_key = next(iter(self.keys.values()))
        self._log = log
        self._label_sets = {labels.id: labels for labels in log.label_sets()}
        self._unsaved_labels: list[LabelSet] = []
        self.forgotten_before = log.forgotten_before()
        self._saved_version = self.counters.version
        self._writing = threading.Lock()
        self.counters.learn(log.entries_after(saved.sequence))

    async def expect(self, text: str) -> None:
        """Get ready to read this ticket. Only a replica has anywhere else to look."""

    def read_ticket(self, text: str) -> tuple[Ticket, LabelSet]:
        """A ticket, and the classes that its answer was given in."""
        ticket = unseal(text.strip(), self.keys)
        if ticket.issued < max(self.clock() - self.retention.ticket_s - 1, self.forgotten_before):
            days = (self.clock() - ticket.issued) / 86400
            raise UnknownTicketError(f"the ticket has expired: it is {days:.3g} days old")
        if ticket.label_set not in self._label_sets:
            raise UnknownTicketError("the ticket is for an unknown set of classes, which this daemon never served")
        return ticket, self._label_sets[ticket.label_set]

    def serve_labels(self, labels: LabelSet) -> None:
        """Tickets may name `labels` from now on. The next `save` writes them."""
        self._label_sets[labels.id] = labels
        self._unsaved_labels.append(labels)

    def record(self, feedback: Sequence[tuple[Ticket, Verdict]]) -> list[bool]:
        """Commit feedback to disk, all or none, and learn from it. Says for each whether it counted."""
        with self._writing:
            with self._transaction("the feedback was not saved"):
                entries = [self._claim(ticket, verdict) for ticket, verdict in feedback]
            self.counters.learn(filter(None, entries))
        return [entry is not None for entry in entries]

    def save_labels(self) -> None:
        while self._unsaved_labels:
            with self._writing, self._transaction("the pool's labels were not saved"):
                self._log.serve_labels(self._unsaved_labels[0], int(self.clock()))
            del self._unsaved_labels[0]

    def save(self) -> None:
        """Checkpoint the tables, which is all that keeps what was learned without feedback, and prune the log."""
        self.save_labels()
        with self._writing:
            version, saved = self.counters.version, Checkpoint(self.counters.trimmed(), self._log.last_sequence())
        if version != self._saved_version:
            self._write_checkpoint(saved)
            self._saved_version = version
        with self._writing, self._transaction("expired feedback was not pruned"):
            expired = math.floor(self.clock() - self.retention.ticket_s) - 1
            self._log.prune(expired, self.retention.max_feedback, saved.sequence)
            self.forgotten_before = self._log.forgotten_before()

    def _claim(self, ticket: Ticket, verdict: Verdict) -> Entry | None:
        """A ticket's first feedback stands, except that a label replaces a thumb."""
        standing = self._log.standing(ticket.id)
        repeat = standing is not None and (standing.label is not None or verdict.label is None)
        if repeat or ticket.issued < self.forgotten_before:  # It may have been pruned while this call waited.
            return None
        entry = Entry(ticket.id, ticket.issued, pack(ticket), verdict, undoes=standing)
        self._log.append(entry)
        return entry

    def _write_checkpoint(self, saved: Checkpoint) -> None:
        try:
            write_atomically(self.folder.tables, checkpoint.encode(saved))
            self.counters.remap(checkpoint.map_file(self.folder.tables).tables)
        except OSError as error:
            raise StateError(f"the counters were not saved: {error.strerror}") from None

    @contextmanager
    def _transaction(self, failure: str) -> Iterator[None]:
        try:
            with self._log.transaction():
                yield
        except sqlite3.Error as error:
            raise StateError(f"{failure}: {error}") from None


def open_state(
    folder: StateFolder, retention: Retention | None = None, clock: Callable[[], float] = time.time
) -> AbstractContextManager[State]:
    """Closing writes nothing, exactly as if the process had been killed: call `save` first."""
    return open_with(folder, lambda log, saved: State(folder, log, saved, retention or Retention(), clock))


@contextmanager
def open_with(folder: StateFolder, build: Callable[[FeedbackLog, Checkpoint], S]) -> Iterator[S]:
    with folder.locked():
        log, saved = folder.open()
        with closing(log):
            with folder.reporting_damage():
                try:
                    state = build(log, saved)
                except (UnknownTicketError, TypeError) as error:
                    raise ValueError(f"{folder.log.name} holds an unreadable entry ({error})") from None
            yield state
