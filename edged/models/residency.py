"""Which models are in memory. The least recently used goes first, and one in use never does."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from edged.errors import ModelError
from edged.models.machine import return_freed_memory
from edged.models.network import Network


class Residency:
    """Safe from any thread. A thread holds one lease at a time, so waiting for room cannot deadlock."""

    def __init__(self, max_models: float = math.inf, max_bytes: float = math.inf) -> None:
        self.max_models, self.max_bytes = max_models, max_bytes
        self.evictions = 0
        self._bytes: dict[str, int] = {}  # Loaded or loading, least recently used first.
        self._networks: dict[str, Network] = {}
        self._users: Counter[str] = Counter()
        self._changed = threading.Condition()
        self._turn = threading.Lock()  # Held while waiting for room, so that later leases cannot starve the wait.

    @property
    def bounded(self) -> bool:
        return math.isfinite(min(self.max_models, self.max_bytes))

    def holds(self, key: str) -> bool:
        return key in self._networks

    @contextmanager
    def lease(self, key: str, size_bytes: int, load: Callable[[], Network]) -> Iterator[Network]:
        """A model's network, loaded if need be, and open until the lease ends."""
        must_load = self._enter(key, size_bytes)
        try:
            yield self._load(key, load) if must_load else self._networks[key]
        finally:
            with self._changed:
                self._users[key] -= 1
                if key not in self._networks:
                    del self._bytes[key], self._users[key]
                self._changed.notify_all()

    def keep_only(self, keys: set[str]) -> None:
        with self._changed:
            for key in [key for key in self._bytes if key not in keys and not self._users[key]]:
                self._evict(key)

    def _enter(self, key: str, size_bytes: int) -> bool:
        if size_bytes > self.max_bytes:
            raise ModelError(
                f"it needs {size_bytes / 1e6:,.1f} MB and the memory budget is {self.max_bytes / 1e6:,.1f} MB: "
                "raise --memory-budget, or export it with --int8"
            )
        with self._turn, self._changed:
            self._changed.wait_for(lambda: key in self._networks or self._make_room(key, size_bytes))
            self._bytes.pop(key, None)
            self._bytes[key] = size_bytes
            self._users[key] += 1
            return key not in self._networks

    def _make_room(self, key: str, size_bytes: int) -> bool:
        """Evict what it takes, or nothing if even every idle model would not be enough."""
        if key in self._bytes:  # Another thread is loading it.
            return False
        staying = dict(self._bytes)
        idle = (other for other in self._bytes if not self._users[other])
        while len(staying) >= self.max_models or sum(staying.values()) + size_bytes > self.max_bytes:
            if (oldest := next(idle, None)) is None:
                return False
            del staying[oldest]
        for other in self._bytes.keys() - staying.keys():
            self._evict(other)
        return True

    def _load(self, key: str, load: Callable[[], Network]) -> Network:
        network = load()
        with self._changed:
            self._networks[key] = network
            self._changed.notify_all()
        return network

    def _evict(self, key: str) -> None:
        del self._bytes[key], self._users[key]
        self._networks.pop(key).close()
        self.evictions += 1
        return_freed_memory()
