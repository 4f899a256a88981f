"""Starts a real `edged serve` in a child process, for benchmarks and tests."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edged.errors import UnavailableError

_MAX_LOG_LINES = 10_000
_STOP_S = 30


class Log:
    """A child's most recent output. One thread fills it, and any may read."""

    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        self._changed = threading.Condition()
        self._ended = False

    def drain(self, stream: Iterable[str]) -> None:
        for line in stream:
            with self._changed:
                self._lines.append(line)
                self._changed.notify_all()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    @property
    def text(self) -> str:
        with self._changed:
            return "".join(self._lines)

    def events(self, name: str) -> list[dict[str, Any]]:
        """The JSON lines so far whose `event` is `name`."""
        found = []
        for line in self.text.splitlines():
            with suppress(ValueError, KeyError, TypeError):  # Libraries write plain text.
                if name in line and (fields := json.loads(line))["event"] == name:
                    found.append(fields)
        return found

    def wait_for(self, name: str, count: int = 1, timeout_s: float = 120) -> dict[str, Any]:
        """The `count`th event of this name. If the child exits or the time runs out first, fail with the log."""
        with self._changed:
            self._changed.wait_for(lambda: self._ended or len(self.events(name)) >= count, timeout_s)
            if len(events := self.events(name)) >= count:
                return events[count - 1]
            reason = "exited" if self._ended else f"ran for {timeout_s:g} s"
        raise UnavailableError(f"the daemon {reason} without logging {name!r}. Its log:\n{self.text}")


@dataclass(frozen=True)
class Server:
    address: str
    process: subprocess.Popen[str]
    log: Log


@contextmanager
def running(
    command: Sequence[object], env: Mapping[str, str] | None = None
) -> Iterator[tuple[subprocess.Popen[str], Log]]:
    """Run a child with `env` added to ours. Leaving sends SIGTERM, and SIGKILL if that is ignored."""
    process = subprocess.Popen(
        [str(word) for word in command],
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    assert process.stdout
    log = Log()
    reader = threading.Thread(target=log.drain, args=(process.stdout,), daemon=True)
    reader.start()
    try:
        yield process, log
    finally:
        process.terminate()
        try:
            process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        reader.join(_STOP_S)
        if not reader.is_alive():  # Otherwise a grandchild holds the pipe, and closing it would block.
            process.stdout.close()


@contextmanager
def serving(
    pool: Path,
    *flags: object,
    state: Path | None = None,
    listen: str = "127.0.0.1:0",
    env: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """A daemon that is ready to answer. With no `state` it gets a temporary folder."""
    with ExitStack() as stack:
        folder = state or stack.enter_context(tempfile.TemporaryDirectory(prefix="edged-state-"))
        command = [sys.executable, "-m", "edged", "serve", pool, "--listen", listen, "--state", folder, *flags]
        process, log = stack.enter_context(running(command, env))
        yield Server(log.wait_for("serving")["address"], process, log)
