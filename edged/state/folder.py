"""A state folder's files: making them, checking them and backing them up. Damage is reported, never repaired."""

import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from edged.disk import sync, write_atomically
from edged.errors import StateError
from edged.state import checkpoint
from edged.state.checkpoint import Checkpoint
from edged.state.log import FeedbackLog

FORMAT = 1


class StateFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = path / "feedback.db"
        self.tables = path / "counters.bin"
        self.cache = path / "cache"
        self.is_new = False  # Made by this process, so no ticket can bear its key yet.
        self._format = path / "format"  # Written last, so it also says that the folder is whole.

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one daemon, making it if it is new."""
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._check_format()
            lock = FileLock(self.path / "lock", mode=0o600).acquire(blocking=False)
        except Timeout:
            raise StateError(f"another daemon is using {self.path}: stop it, or choose another --state") from None
        except OSError as error:
            raise StateError(f"cannot keep state in {self.path}: {error.strerror}. Choose another --state") from None
        with lock:
            if not self._format.exists():
                with self.reporting_damage():
                    self._create()
            yield

    def open(self) -> tuple[FeedbackLog, Checkpoint]:
        """The checkpoint is read first, so the log is never behind it, even beside a running daemon."""
        with self.reporting_damage():
            for path in (self.tables, self.log):
                if not path.stat().st_size:
                    raise ValueError(f"{path.name} is empty")
            try:
                saved = checkpoint.map_file(self.tables)
            except ValueError as error:
                raise ValueError(f"{self.tables.name}: {error}") from None
            log = FeedbackLog(self.log)
            log.check()
            if not log.can_replay_after(saved.sequence) or not log.keys():
                raise ValueError(f"{self.log.name} and {self.tables.name} do not belong together")
        return log, saved

    def back_up(self, destination: Path) -> None:
        """Copy the state, whether or not a daemon is using it. The copy is a state folder."""
        if not self._format.exists():
            raise StateError(f"{self.path} is not a state folder. A daemon's is its --state, by default POOL.state")
        if destination.exists():
            raise StateError(f"{destination} exists: a backup goes in a new folder")
        self._check_format()
        copy = StateFolder(destination)
        destination.mkdir(mode=0o700, parents=True)
        try:
            with self.reporting_damage():
                shutil.copyfile(self.tables, copy.tables)
                with closing(FeedbackLog(self.log)) as log:
                    log.copy_to(copy.log)
            copy.open()[0].close()
            sync(copy.tables)
            copy._seal()
        except BaseException:
            shutil.rmtree(destination)
            raise

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, sqlite3.Error) as error:
            raise StateError(
                f"the state in {self.path} is damaged or cannot be used: {error}. It has been kept. "
                "Restore a backup, or move the folder away to start afresh"
            ) from None

    def _check_format(self) -> None:
        found = self._format.read_bytes().strip()[:20] if self._format.exists() else b"%d" % FORMAT
        if not found.isdigit():
            raise StateError(f"{self._format} is damaged: it should hold a number, such as {FORMAT}")
        if int(found) != FORMAT:
            raise StateError(f"{self.path} has format {int(found)}, and this edged reads {FORMAT}: upgrade edged")

    def _create(self) -> None:
        """A crash may interrupt this, so a marker tells a half-made folder from one that has lost its format file."""
        marker = self.path / "creating"
        if not marker.exists() and (self.log.exists() or self.tables.exists()):
            raise ValueError(f"its {self._format.name} file is missing")
        write_atomically(marker, b"")
        for leftover in self.path.glob(f"{self.log.name}*"):
            leftover.unlink()
        self.log.touch(0o600)
        with closing(FeedbackLog(self.log)) as log:
            log.create()
            log.add_key(secrets.token_bytes(32))
        write_atomically(self.tables, checkpoint.encode(Checkpoint({}, 0)))
        self._seal()
        marker.unlink()
        self.is_new = True

    def _seal(self) -> None:
        write_atomically(self._format, b"%d\n" % FORMAT)
        sync(self.path.absolute().parent)
