"""When an idle device is woken for small inputs.

A light model finishes each input before the next has been received, so its batches would stay at one or two, and
their overhead would take Python's lock from the event loop. Under load it pays to let a few gather.
"""

import asyncio
from collections.abc import Callable
from typing import Any

_MOST_ROWS = 16
_SECONDS_A_ROW = 0.001


class Gatherer:
    """Wakes the device once half of the recent callers are waiting. One or two callers therefore never wait."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._rows = self._open = self._callers = 0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, rows: int, result: asyncio.Future[Any]) -> None:
        """Count a job that has just been queued."""
        self._rows += rows
        self._open += 1
        result.add_done_callback(self._answered)
        self._callers = max(self._callers, self._open)
        wanted = min((self._callers + 1) // 2, _MOST_ROWS)
        if self._rows >= wanted:
            self._flush()
        elif not self._timer:
            self._timer = result.get_loop().call_later(wanted * _SECONDS_A_ROW, self._give_up)

    def _answered(self, _: object) -> None:
        self._open -= 1

    def _give_up(self) -> None:
        self._callers = self._open
        self._flush()

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._rows, self._timer = 0, None
        self._wake()
