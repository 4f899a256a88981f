"""Bounds the photos that are still arriving: in number, in time and in bytes.

gRPC tells a message's size only once it is whole, so the bytes are bounded by watching the process's memory.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import psutil

from edged.errors import OverloadedError
from edged.models.machine import return_freed_memory

T = TypeVar("T")

_MAX_UPLOAD_S = 120
_SPARED = 2  # The oldest uploads always go on, so that some finish.
_WATCH_S = 0.02


class Uploads:
    """Runs on the event loop."""

    def __init__(self, max_count: int, max_bytes: int) -> None:
        self._max_count, self._max_bytes = max_count, max_bytes
        self._arriving: dict[asyncio.Timeout, None] = {}  # Oldest first.
        self._watching = False
        self._process = psutil.Process()

    async def receive(self, read: Callable[[], Awaitable[T]]) -> T:
        if len(self._arriving) >= self._max_count:
            raise OverloadedError(f"{self._max_count} photos are already arriving: retry after a pause")
        if len(self._arriving) >= _SPARED and not self._watching:
            self._watching = True
            asyncio.get_running_loop().call_later(_WATCH_S, self._watch, self._process.memory_info().rss)
        try:
            async with asyncio.timeout(_MAX_UPLOAD_S) as upload:
                self._arriving[upload] = None
                return await read()
        except TimeoutError:
            raise OverloadedError(
                f"the upload took over {_MAX_UPLOAD_S} s, or too many bytes are arriving: shrink the photo, and retry"
            ) from None
        finally:
            del self._arriving[upload]

    def _watch(self, least_bytes: int) -> None:
        loop, now_bytes = asyncio.get_running_loop(), self._process.memory_info().rss
        if now_bytes - least_bytes > self._max_bytes:
            for upload in list(self._arriving)[_SPARED:]:
                if not upload.expired():
                    upload.reschedule(0)
            return_freed_memory()
        self._watching = len(self._arriving) > _SPARED
        if self._watching:
            loop.call_later(_WATCH_S, self._watch, min(least_bytes, now_bytes))
