"""The fleet's total as it travels: a compressed parcel for each table, so that only the tables which changed do."""

import zlib
from collections.abc import Mapping

import numpy as np

from edged.bandit.counters import Counts, Table, Tables
from edged.errors import StateError
from edged.state import checkpoint
from edged.state.checkpoint import Checkpoint

Parcels = Mapping[bytes, bytes]  # By a name that comes from the contents. Empty where the receiver has it already.

_NAME_BYTES = 8


class Total:
    """The tables that were last seen in the store."""

    def __init__(self) -> None:
        self.held: dict[bytes, tuple[Table, Counts]] = {}

    def tables(self) -> Tables:
        return dict(self.held.values())

    def unpack(self, parcels: Parcels) -> None:
        self.held = {name: _opened(parcel) if parcel else self.held[name] for name, parcel in parcels.items()}

    def pack(self, tables: Tables) -> Parcels:
        before = {table: (name, counts) for name, (table, counts) in self.held.items()}
        parcels, self.held = {}, {}
        for table, counts in tables.items():
            name, old = before.get(table, (b"", None))
            if old and old.period == counts.period and np.array_equal(old.values, counts.values):
                parcels[name] = b""
            else:
                encoded = checkpoint.encode(Checkpoint({table: counts}, 0))
                parcels[name := encoded[:_NAME_BYTES]] = zlib.compress(encoded, 1)
            self.held[name] = table, counts
        return parcels


def _opened(parcel: bytes) -> tuple[Table, Counts]:
    try:
        (only,) = checkpoint.decode(zlib.decompress(parcel)).tables.items()
    except (ValueError, zlib.error) as error:
        raise StateError(f"the store's total is damaged ({error}): empty the store, and it will be refilled") from None
    return only
