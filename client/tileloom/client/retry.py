"""When a failed call or stream is tried again. This is the client's only retry policy."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from tileloom.wire.errors import Overloaded, TileloomError, Unavailable

R = TypeVar("R")

_ATTEMPTS_TO_CONNECT = 5
"""About a second in all, since the address may simply be wrong."""
_ATTEMPTS_TO_RECONNECT = 8
"""About ten seconds in all, for work that a server has partly answered."""


class Retry:
    """The attempts at one piece of work. No RPC changes the server's state, so any may be sent again.

    An overloaded server is tried for `patience` seconds, and a lost one a few times. Neither outlasts `timeout`.
    """

    def __init__(self, patience: float, timeout: float | None = None) -> None:
        self._patience = patience
        self._since = time.monotonic()
        self._deadline = None if timeout is None else self._since + timeout
        self._attempts, self._losses = _ATTEMPTS_TO_CONNECT, 0

    def time_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def progressed(self) -> None:
        """A part of the work was answered, so earlier failures no longer count."""
        self._since, self._attempts, self._losses = time.monotonic(), _ATTEMPTS_TO_RECONNECT, 0

    def pause(self, error: TileloomError) -> float:
        """The seconds to wait before the next attempt. Raises the error if there is to be none."""
        waited = time.monotonic() - self._since
        if isinstance(error, Overloaded):
            seconds = max(error.retry_seconds, min(waited / 2, 2)) * random.uniform(1, 1.5)
            worthwhile = waited + seconds < self._patience
        else:
            self._losses += 1
            seconds = 0.05 * 2**self._losses * random.uniform(0.5, 1)
            worthwhile = isinstance(error, Unavailable) and self._losses < self._attempts
        left = self.time_left()
        if not worthwhile or (left is not None and seconds >= left):
            raise error from None
        return seconds

    def run(self, attempt: Callable[[], R]) -> R:
        """Call `attempt` until it returns, or until its error is final."""
        while True:
            try:
                return attempt()
            except (Overloaded, Unavailable) as error:
                seconds = self.pause(error)
            time.sleep(seconds)
