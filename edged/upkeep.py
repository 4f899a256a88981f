"""The daemon's chores. Each repeats on its own thread, and its failure is a problem to report, never a crash."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edged.errors import EdgedError
from edged.logs import Problems, log


def attempt(subject: str, chore: Callable[[], object], problems: Problems) -> None:
    try:
        chore()
    except EdgedError as error:
        problems.report(subject, error)
    except Exception as error:
        log("internal error", logging.ERROR, exc_info=True)
        problems.report(subject, f"{type(error).__name__}: see the log")
    else:
        problems.clear(subject)


@contextmanager
def repeating(subject: str, chore: Callable[[], object], every_s: float, problems: Problems) -> Iterator[None]:
    """Leaving waits for a turn in progress."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(every_s):
            attempt(subject, chore, problems)

    thread = threading.Thread(target=repeat, name=subject)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
