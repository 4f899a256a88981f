"""Counter tables that learn from the feedback log's entries, and can tell a fleet what they learned without them."""

from collections.abc import Iterable

from edged.bandit import Counters, Increment, lessons, unpack
from edged.bandit.counters import PERIOD_S, Table, Tables
from edged.state.log import Entry

FEEDBACK = Table("feedback", (2,))  # Tickets with feedback, and those of them whose answer was right.
MAX_TABLE_BYTES = 32_000_000


class Ledger(Counters):
    journal: "Ledger | None" = None  # While there is one, it gets a copy of all that the policy adds.

    def add(self, increments: Iterable[Increment], *, at: float | None = None, sign: int = 1) -> None:
        if self.journal:
            increments = list(increments)
            self.journal.add(increments, at=at, sign=sign)
        super().add(increments, at=at, sign=sign)

    def learn(self, entries: Iterable[Entry], sign: int = 1) -> None:
        for entry in entries:
            trace = unpack(entry.ticket).trace
            for verdict, way in ((entry.undoes, -sign), (entry.verdict, sign)):
                if verdict:
                    right = verdict.correct or verdict.label == trace.answer
                    tally = Increment(FEEDBACK, slice(2 if right else 1), 1.0)
                    super().add([tally, *lessons(trace, verdict)], at=entry.issued, sign=way)

    def merge(self, tables: Tables) -> None:
        for table, counts in tables.items():
            super().add([Increment(table, ..., counts.values)], at=counts.period * PERIOD_S)

    def drain(self) -> Tables:
        """Hand over the own tables, and start again from none."""
        with self._lock:
            tables, self._own = self._own, {}
        return tables

    def become(self, other: "Ledger") -> None:
        """Take `other`'s own tables in place of these, in one step."""
        with self._lock:
            self._own = dict(other.drain())
            self.version += 1

    def mass(self) -> float:
        """How much the own tables know. It only serves to compare two of them."""
        own = Counters(self._clock, tables := self.snapshot())
        return sum(float(abs(own.read(table)).sum()) for table in tables)

    def trimmed(self) -> Tables:
        """A snapshot, after forgetting what is over the limit: the tables of the models that left longest ago."""
        tables, total = self.snapshot(), 0
        for table in sorted(tables.keys() - {FEEDBACK}, key=lambda table: -tables[table].period):
            total += tables[table].values.nbytes
            if total > MAX_TABLE_BYTES:
                self.forget([table])
                del tables[table]
        return tables
