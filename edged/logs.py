"""JSON lines on standard error. No line holds a photo, a ticket, a key or a client's address."""

import json
import logging
from datetime import UTC, datetime

_logger = logging.getLogger("edged")


def log(event: str, level: int = logging.INFO, *, exc_info: bool = False, **fields: object) -> None:
    _logger.log(level, event, exc_info=exc_info, extra={"fields": fields})


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.captureWarnings(True)
    _logger.setLevel(logging.INFO)


class Problems:
    """What needs an operator now, by subject. Each is logged when it starts and ends, and shown in the status."""

    def __init__(self) -> None:
        self._open: dict[str, str] = {}

    def report(self, subject: str, problem: object) -> None:
        if self._open.get(subject) != str(problem):
            self._open[subject] = str(problem)
            log("problem", logging.ERROR, subject=subject, problem=str(problem))

    def clear(self, subject: str) -> None:
        if self._open.pop(subject, None) is not None:
            log("recovered", subject=subject)

    def current(self) -> list[str]:
        return [f"{subject}: {problem}" for subject, problem in sorted(self._open.copy().items())]
