"""The counter tables, which hold all that is learned.

Entries only ever add. So a checkpoint plus a log rebuilds them, a label undoes a thumb by adding its negative,
and replicas merge by adding. A table may fade: what was added in an earlier period then weighs less.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

PERIOD_S = 3600


class Table(NamedTuple):
    """Which table. `name` holds the content hashes of the steps that it describes."""

    name: str
    shape: tuple[int, ...]
    half_life_periods: float | None = None  # None never fades.


class Increment(NamedTuple):
    table: Table
    where: Any  # Any NumPy index that names no entry twice.
    amount: float | NDArray[np.float64]


@dataclass(frozen=True, slots=True)
class Counts:
    """A table's entries, weighted as they stood in `period`."""

    values: NDArray[np.float64]
    period: int


Tables = Mapping[Table, Counts]


def _weight(table: Table, periods_ago: int) -> float:
    if table.half_life_periods is None or periods_ago <= 0:
        return 1.0
    return float(0.5 ** (periods_ago / table.half_life_periods))


class Counters:
    """This daemon's own tables, plus tables borrowed from elsewhere. Safe from any thread."""

    def __init__(self, clock: Callable[[], float], own: Tables | None = None) -> None:
        self.version = 0  # Grows with every change, so that readers know when to think again.
        self._clock = clock
        self._own = dict(own or {})
        self._borrowed: dict[str, Tables] = {}
        self._lock = threading.Lock()

    def add(self, increments: Iterable[Increment], *, at: float | None = None, sign: int = 1) -> None:
        """Add what happened at time `at`, by default now. The order of additions does not matter."""
        period = int((self._clock() if at is None else at) // PERIOD_S)
        with self._lock:
            for table, where, amount in increments:
                counts = self._own.get(table)
                if counts is None:
                    counts = self._own[table] = Counts(np.zeros(table.shape), period)
                elif period > counts.period:
                    counts.values[...] *= _weight(table, period - counts.period)
                    counts = self._own[table] = replace(counts, period=period)
                counts.values[where] += amount * (sign * _weight(table, counts.period - period))
            self.version += 1

    def tables(self) -> set[Table]:
        """Every table that holds anything, own or borrowed."""
        with self._lock:
            return set(self._own).union(*self._borrowed.values())

    def read(self, table: Table, *, fade: bool = True) -> NDArray[np.float64]:
        """A fresh array of the table, own and borrowed together: as it weighs now, or as it did when last changed."""
        period = int(self._clock() // PERIOD_S) if fade else 0
        total = np.zeros(table.shape)
        with self._lock:
            for tables in (self._own, *self._borrowed.values()):
                if counts := tables.get(table):
                    total += counts.values * _weight(table, period - counts.period)
        return total

    def borrow(self, source: str, tables: Tables) -> None:
        """Count `tables` in every read, in place of what `source` lent before. They are never saved."""
        with self._lock:
            self._borrowed[source] = tables
            self.version += 1

    def snapshot(self) -> dict[Table, Counts]:
        """A copy of the own tables."""
        with self._lock:
            return {table: replace(counts, values=counts.values.copy()) for table, counts in self._own.items()}

    def remap(self, tables: Tables) -> None:
        """Keep own tables in the memory of `tables`, such as a mapped checkpoint, wherever the two still agree."""
        with self._lock:
            for table, counts in tables.items():
                own = self._own.get(table)
                if own and own.period == counts.period and np.array_equal(own.values, counts.values):
                    self._own[table] = counts

    def forget(self, tables: Iterable[Table]) -> None:
        """Drop own tables."""
        with self._lock:
            for table in tables:
                self._own.pop(table, None)
            self.version += 1
