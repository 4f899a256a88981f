"""The SQLite database: every feedback not yet expired, the ticket keys, and the label sets that tickets name."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import starmap
from pathlib import Path
from typing import NamedTuple, Self

from edged.bandit.terms import Verdict
from edged.labels import LabelSet

_SCHEMA = """
BEGIN;
CREATE TABLE feedback (
    sequence INTEGER PRIMARY KEY AUTOINCREMENT,
    ticket_id BLOB NOT NULL,
    issued INTEGER NOT NULL,
    ticket BLOB NOT NULL,
    verdict INTEGER NOT NULL,  -- a class index, or -1 and -2 for thumbs up and down
    undoes INTEGER             -- the thumb that this label replaces
);
CREATE UNIQUE INDEX once ON feedback (ticket_id, verdict >= 0);
CREATE INDEX by_age ON feedback (issued);
CREATE TABLE forgotten (issued_before INTEGER NOT NULL, entries INTEGER NOT NULL);
INSERT INTO forgotten VALUES (0, 0);
CREATE TABLE ticket_keys (key BLOB PRIMARY KEY);
CREATE TABLE label_sets (id TEXT PRIMARY KEY, names TEXT NOT NULL, retired INTEGER);
COMMIT;
"""
_PRUNE_AT_ONCE = 50_000  # Feedback waits while entries are pruned.


class Entry(NamedTuple):
    ticket_id: bytes
    issued: int
    ticket: bytes
    verdict: Verdict
    undoes: Verdict | None = None

    @classmethod
    def of(cls, ticket_id: bytes, issued: int, ticket: bytes, verdict: int, undoes: int | None) -> Self:
        return cls(ticket_id, issued, ticket, verdict_of(verdict), None if undoes is None else verdict_of(undoes))


def verdict_code(verdict: Verdict) -> int:
    return verdict.label if verdict.label is not None else -1 if verdict.correct else -2


def verdict_of(code: int) -> Verdict:
    return Verdict(label=code) if code >= 0 else Verdict(correct=code == -1)


class FeedbackLog:
    """One thread at a time. Methods raise sqlite3.Error."""

    def __init__(self, path: Path) -> None:
        self.db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.db.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 8000000")

    def create(self) -> None:
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.executescript(_SCHEMA)

    def check(self) -> None:
        (verdict,) = self.db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(verdict)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """On disk when the block ends, or not at all."""
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield

    def standing(self, ticket_id: bytes) -> Verdict | None:
        (code,) = self.db.execute("SELECT max(verdict) FROM feedback WHERE ticket_id = ?", (ticket_id,)).fetchone()
        return None if code is None else verdict_of(code)

    def append(self, entry: Entry) -> None:
        codes = verdict_code(entry.verdict), verdict_code(entry.undoes) if entry.undoes else None
        self.db.execute("INSERT INTO feedback VALUES (NULL, ?, ?, ?, ?, ?)", (*entry[:3], *codes))

    def entries_after(self, sequence: int) -> Iterator[Entry]:
        query = "SELECT ticket_id, issued, ticket, verdict, undoes FROM feedback WHERE sequence > ? ORDER BY sequence"
        return starmap(Entry.of, self.db.execute(query, (sequence,)))

    def last_sequence(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0])

    def can_replay_after(self, sequence: int) -> bool:
        """Whether the log reaches as far as `sequence`, and still has every entry since."""
        (since,) = self.db.execute("SELECT count(*) FROM feedback WHERE sequence > ?", (sequence,)).fetchone()
        return bool(since == self.last_sequence() - sequence)

    def forgotten_before(self) -> int:
        """Feedback on a ticket issued before this may have been pruned, so a repeat could not be told."""
        return int(self.db.execute("SELECT issued_before FROM forgotten").fetchone()[0])

    def forget_before(self, issued: int) -> None:
        self.db.execute("UPDATE forgotten SET issued_before = ? WHERE issued_before < ?", (issued, issued))

    def prune(self, issued_before: int, max_entries: int, saved_sequence: int) -> None:
        """Drop expired entries, and the oldest beyond `max_entries`, but only those that a checkpoint includes."""
        excess = self.last_sequence() - self.db.execute("SELECT entries FROM forgotten").fetchone()[0] - max_entries
        query = "SELECT sequence, issued FROM feedback INDEXED BY by_age WHERE sequence <= ? ORDER BY issued LIMIT ?"
        old: list[tuple[int, int]] = []
        for sequence, issued in self.db.execute(query, (saved_sequence, max(excess, _PRUNE_AT_ONCE))):
            if issued >= issued_before and len(old) >= excess:
                break
            old.append((sequence, issued))
        if old:
            self.db.executemany("DELETE FROM feedback WHERE sequence = ?", [entry[:1] for entry in old])
            self.db.execute("UPDATE forgotten SET entries = entries + ?", (len(old),))
            self.forget_before(old[-1][1] + 1)
        self.db.execute("DELETE FROM label_sets WHERE retired < ?", (issued_before,))

    def keys(self) -> list[bytes]:
        """The first is the one that this daemon signs with."""
        return [key for (key,) in self.db.execute("SELECT key FROM ticket_keys ORDER BY rowid")]

    def add_key(self, key: bytes) -> None:
        self.db.execute("INSERT OR IGNORE INTO ticket_keys VALUES (?)", (key,))

    def drop_key(self, key: bytes) -> None:
        self.db.execute("DELETE FROM ticket_keys WHERE key = ?", (key,))

    def add_labels(self, labels: LabelSet, now: int) -> None:
        """Keep a set that another replica serves."""
        insert = "INSERT OR IGNORE INTO label_sets VALUES (?, ?, ?)"
        self.db.execute(insert, (labels.id, json.dumps(labels.names), now))

    def label_sets(self) -> list[LabelSet]:
        return [LabelSet(json.loads(names)) for (names,) in self.db.execute("SELECT names FROM label_sets")]

    def serve_labels(self, labels: LabelSet, now: int) -> None:
        """Keep `labels` for as long as they are served, and the set before them until its tickets have expired."""
        self.db.execute("UPDATE label_sets SET retired = ? WHERE retired IS NULL AND id != ?", (now, labels.id))
        insert = "INSERT INTO label_sets VALUES (?, ?, NULL) ON CONFLICT DO UPDATE SET retired = NULL WHERE retired"
        self.db.execute(insert, (labels.id, json.dumps(labels.names)))

    def copy_to(self, path: Path) -> None:
        copy = sqlite3.connect(path)
        try:
            self.db.backup(copy)
        finally:
            copy.close()
