"""One figure for an autoscaler: how much of its scarcest resource the server has lately used."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from tileloom.server.monitoring.metrics import Metrics

_STEP_SECONDS = 0.5
_WINDOW_SECONDS = 15


async def follow_utilization(metrics: Metrics, devices: int, cores: int, admitted: Callable[[], float]) -> None:
    """Keep the gauge up to date. `admitted` gives the share in use of the limits on calls and on memory."""

    def clocks() -> list[float]:
        """The time, and then the seconds at full use of: the devices, the cores, the event loop and the limits."""
        busy = metrics.device_seconds() / devices, time.process_time() / cores, time.thread_time()
        return [time.monotonic(), *busy, admitted_seconds]

    admitted_seconds = 0.0
    window = deque([clocks()], round(_WINDOW_SECONDS / _STEP_SECONDS) + 1)
    while True:
        await asyncio.sleep(_STEP_SECONDS)
        admitted_seconds += admitted() * (time.monotonic() - window[-1][0])
        window.append(clocks())
        elapsed, *busy = (last - first for first, last in zip(window[0], window[-1], strict=True))
        metrics.utilization.set(min(max(busy) / elapsed, 1))
