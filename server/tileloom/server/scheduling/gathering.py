"""Small calls that arrive together are worked on as one.

Nearly all that a call of one small image costs is the same for sixteen: the checks, the queues, the hand-over between
threads, and NumPy's overhead. A light model would never form such batches by itself, since it finishes each input
before the next has been received.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from tileloom.server.scheduling.admission import Admission

T = TypeVar("T")
R = TypeVar("R")
Work = Callable[[list[T]], Awaitable[Sequence[R]]]
"""Gives a result for each item."""

_MOST_CALLS = 16
_SECONDS_A_CALL = 0.001
_ALONE = object()


class Gatherer:
    """Holds calls until three quarters of the recent callers are waiting. One or two callers therefore never wait."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._groups: dict[Hashable, tuple[Work[Any, Any], dict[asyncio.Future[Any], Any]]] = {}
        self._held = self._open = self._callers = 0
        self._timer: asyncio.TimerHandle | None = None
        self._running: set[asyncio.Task[None]] = set()

    async def run(self, key: Hashable, item: T, work: Work[T, R]) -> R:
        """The result for one item. Calls with equal keys must have the same work.

        What fails in company is tried again alone, so that no call fails for another's sake.
        """
        self._open += 1
        self._callers = max(self._callers, self._open)
        wanted = min(3 * self._callers // 4, _MOST_CALLS)
        try:
            result: Any = await self._hold(key, item, work, wanted) if wanted > 1 else _ALONE
            return (await work([item]))[0] if result is _ALONE else result
        finally:
            self._open -= 1

    def _hold(self, key: Hashable, item: T, work: Work[T, R], wanted: int) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        result = loop.create_future()
        self._groups.setdefault(key, (work, {}))[1][result] = item
        self._held += 1
        if self._held >= wanted:
            self._flush()
        elif not self._timer:
            self._timer = loop.call_later(wanted * _SECONDS_A_CALL, self._give_up)
        return result

    def _give_up(self) -> None:
        self._callers = self._open
        self._flush()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        groups, self._groups, self._held, self._timer = self._groups, {}, 0, None
        for work, items in groups.values():
            self._running.add(task := asyncio.create_task(self._run_group(work, items)))
            task.add_done_callback(self._running.discard)

    async def _run_group(self, work: Work[Any, Any], items: dict[asyncio.Future[Any], Any]) -> None:
        waiting = [future for future in items if not future.done()]
        results: Sequence[Any] = [_ALONE] * len(waiting)
        try:
            if len(waiting) > 1:
                with self._admission.open() as reservation, suppress(Exception):
                    reservation.waits = False  # What it would wait for might be the memory of its own calls.
                    results = await work([items[future] for future in waiting])
        finally:
            for future, result in zip(waiting, results, strict=True):
                if not future.done():
                    future.set_result(_ALONE if isinstance(result, Exception) else result)
