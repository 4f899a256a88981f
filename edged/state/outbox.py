"""A replica's part of the database: how far it has read the fleet's log, and its feedback that was not in there."""

from edged.state.log import Entry, FeedbackLog, verdict_code

START = "0-0"  # The position before a fleet log's first entry.

_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS outbox (
    sequence INTEGER PRIMARY KEY,
    ticket_id BLOB NOT NULL UNIQUE,
    verdict INTEGER NOT NULL,
    undoes INTEGER  -- the thumb that the fleet has for this ticket
);
CREATE TABLE IF NOT EXISTS mirror AS SELECT '{START}' AS position, 0 AS sequence;
COMMIT;
"""


class Outbox:
    """Call its methods inside one of the log's transactions."""

    def __init__(self, log: FeedbackLog) -> None:
        self._log, self._db = log, log.db
        self._db.executescript(_SCHEMA)

    def position(self) -> str:
        return str(self._db.execute("SELECT position FROM mirror").fetchone()[0])

    def fill(self) -> None:
        """Take in what this daemon has logged since the last call, even while it ran alone."""
        self._db.execute(
            "INSERT INTO outbox SELECT sequence, ticket_id, verdict, undoes FROM feedback"
            " WHERE sequence > (SELECT sequence FROM mirror) ORDER BY sequence"
            " ON CONFLICT (ticket_id) DO UPDATE SET sequence = excluded.sequence, verdict = excluded.verdict"
        )
        self._catch_up()

    def entries(self, after: int = 0, limit: int = -1) -> dict[int, Entry]:
        """By sequence."""
        rows = self._db.execute(
            "SELECT sequence, o.ticket_id, issued, ticket, o.verdict, o.undoes FROM outbox AS o"
            " CROSS JOIN feedback USING (sequence) WHERE o.sequence > ? ORDER BY o.sequence LIMIT ?",
            (after, limit),
        )
        return {sequence: Entry.of(*entry) for sequence, *entry in rows}

    def confirm(self, entry: Entry) -> None:
        """The fleet has this entry. Where two replicas were told different things, the fleet's choice stands."""
        names = {"id": entry.ticket_id, "code": verdict_code(entry.verdict)}
        for statement in (
            "DELETE FROM outbox WHERE ticket_id = :id AND (:code >= 0 OR verdict < 0)",
            "UPDATE outbox SET undoes = :code WHERE ticket_id = :id",
            "UPDATE feedback SET verdict = :code"
            " WHERE ticket_id = :id AND verdict != :code AND (verdict >= 0) = (:code >= 0)",
        ):
            self._db.execute(statement, names)

    def advance(self, position: str) -> None:
        """What was logged since `fill` is a copy of the fleet's log, up to `position`."""
        self._db.execute("UPDATE mirror SET position = ?", (position,))
        self._catch_up()

    def rewind(self) -> None:
        """Assume that the fleet has nothing."""
        self._db.execute("DELETE FROM outbox")
        self._db.execute("UPDATE mirror SET position = ?, sequence = 0", (START,))

    def drop_before(self, issued: int) -> None:
        kept = "SELECT 1 FROM feedback WHERE sequence = outbox.sequence AND issued >= ?"
        self._db.execute(f"DELETE FROM outbox WHERE NOT EXISTS ({kept})", (issued,))

    def _catch_up(self) -> None:
        self._db.execute(
            "UPDATE mirror SET sequence = :last WHERE sequence < :last", {"last": self._log.last_sequence()}
        )
