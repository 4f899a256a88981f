"""One replica's dealings with the store: hand over what it has learned, and take what the others have."""

from edged.bandit import unpack
from edged.fleet.store import PlaceLostError, Store, Visit
from edged.fleet.total import Total
from edged.state.ledger import Ledger
from edged.state.mirror import PAGE, Mirror

_TRIES = 3


class Exchange:
    """One thread calls it. Every step may be cut short and repeated, and no label is lost or doubled."""

    def __init__(self, mirror: Mirror, store: Store) -> None:
        self.visit = Visit()  # The last one.
        self._mirror, self._store = mirror, store
        self._total = Total()
        self._joining = True  # While it is, this replica's tables may know more than the store's.

    def run(self) -> None:
        with self._mirror.mirroring():
            for _ in range(_TRIES):
                try:
                    self._send_feedback()
                    if self._swap_tables():
                        return
                except PlaceLostError:
                    self._mirror.rewind()
                    self._joining = True

    def _read_log(self) -> None:
        for page in self._store.pages(self._mirror.position):
            self._mirror.copy(*page)

    def _send_feedback(self) -> None:
        """Reading comes first, so that replicas which refill a store at once do not each send the whole log."""
        sent = 0
        while True:
            self._read_log()
            if entries := self._mirror.unshared(sent):
                self._store.claim([(unpack(entry.ticket), entry.verdict) for entry in entries.values()])
                sent = max(entries)
            if len(entries) < PAGE:
                return

    def _swap_tables(self) -> bool:
        """Bring the total up to date, and adopt it. False if another replica changed it meanwhile."""
        mirror, last = self._mirror, self.visit
        visit, parcels = self._store.visit(mirror.forgotten_before, self._total.held)
        self._total.unpack(parcels)
        self.visit = visit
        self._joining |= visit.epoch != last.epoch or visit.version < last.version
        self._read_log()  # Now it reaches at least as far as the total.
        mirror.expire(visit.horizon)
        changed = self._joining or mirror.position != visit.position or bool(mirror.journal.mass())
        if not changed and visit.version == last.version:
            return True

        total = Ledger(mirror.clock)
        total.merge(self._total.tables())
        richer = self._joining and (not visit.version or mirror.counters.mass() - mirror.journal.mass() > total.mass())
        if richer:
            total, handed = mirror.as_total(), mirror.journal.drain()
        else:
            for entries, _ in self._store.pages(visit.position, mirror.position):
                total.learn(entries)
            total.merge(handed := mirror.journal.drain())
        tables = total.trimmed()

        done = not changed or self._store.publish(visit, mirror.position, self._total.pack(tables))
        self.visit = visit._replace(version=visit.version + (changed and done))
        if done or not richer:
            mirror.adopt(tables)
            self._joining = False
        if not done:
            mirror.journal.merge(handed)
        return done
