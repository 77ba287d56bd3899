"""Admission: calls are let in by the memory that they will need."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from tileloom.wire.errors import Overloaded

R = TypeVar("R")


def request_bytes(*received: object) -> int:
    """The memory of a request's files and arrays. Each is held as received, as parsed, and as read out."""
    return 3 * sum(len(data) if isinstance(data, bytes) else getattr(data, "nbytes", 0) for data in received)


class Budget:
    """So much of something, such as bytes or calls, shared by all threads."""

    def __init__(self, total: int, what: str) -> None:
        self.used = 0
        self._total, self._what = total, what
        self._lock = threading.Lock()

    @contextmanager
    def hold(self, amount: int) -> Iterator[None]:
        """Refuses at once if there is no room. Work that is within the limits always fits an idle server."""
        amount = min(amount, -(-self._total * 3 // 4))
        with self._lock:
            if self.used + amount > self._total:
                raise Overloaded(f"the server is at its limit of {self._what}; try again shortly")
            self.used += amount
        try:
            yield
        finally:
            with self._lock:
                self.used -= amount


async def retry_overloaded(work: Callable[[], Awaitable[R]]) -> R:
    """Wait for room instead of refusing, as a stream must, since it cannot be sent again."""
    while True:
        try:
            return await work()
        except Overloaded as refusal:
            pause = refusal.retry_seconds
        await asyncio.sleep(pause)
