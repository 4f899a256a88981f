"""Feedback's own bounded queue. Whatever arrives during one write to the disk shares the next."""

import asyncio
from collections.abc import Callable, Sequence

from edged.bandit import Ticket, Verdict
from edged.errors import OverloadedError

Feedback = tuple[Ticket, Verdict]

_MAX_WAITING = 4096


class GroupCommit:
    def __init__(self, record: Callable[[Sequence[Feedback]], list[bool]]) -> None:
        self._record = record
        self._waiting: list[Feedback] = []
        self._next: asyncio.Task[list[bool]] | None = None  # The write that will take what is waiting.
        self._writing = asyncio.Lock()

    async def submit(self, feedback: Feedback) -> bool:
        """Returns once the feedback is on disk, and says whether it counted."""
        place = len(self._waiting)
        if place >= _MAX_WAITING:
            raise OverloadedError(f"{place} feedback calls are waiting for the disk: retry after a pause")
        self._waiting.append(feedback)
        self._next = self._next or asyncio.create_task(self._write())
        return (await asyncio.shield(self._next))[place]  # One caller's leaving must not cancel the others' write.

    async def drain(self) -> None:
        if self._next:
            await asyncio.wait([self._next])
        async with self._writing:
            pass

    async def _write(self) -> list[bool]:
        async with self._writing:
            batch, self._waiting, self._next = self._waiting, [], None
            return await asyncio.to_thread(self._record, batch)
