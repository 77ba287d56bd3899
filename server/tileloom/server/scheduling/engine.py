"""What every task runs on: the batcher for the model, and threads for the work around it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from tileloom.core.limits import Limits, count_cores
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device
from tileloom.server.scheduling.admission import Admission, Places, pin
from tileloom.server.scheduling.batcher import Batcher
from tileloom.server.scheduling.gathering import Gatherer

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")


def _submit(pool: ThreadPoolExecutor, function: Callable[[*Arguments], R], *arguments: *Arguments) -> asyncio.Future[R]:
    """A thread cannot be cancelled, so the call's memory stays reserved until it is done."""
    work, unpin = pool.submit(function, *arguments), pin()
    work.add_done_callback(lambda _: unpin())
    return asyncio.wrap_future(work)


class Engine:
    def __init__(self, devices: Sequence[Device], limits: Limits, metrics: Metrics) -> None:
        self.devices = devices
        self.limits = limits
        self.cores = count_cores()
        self.metrics = metrics
        self.batcher = Batcher(metrics, devices, self.cores, is_quiet=lambda: self.calls.used <= 1)
        self.admission = Admission(limits)
        self.gatherer = Gatherer(self.admission)
        self._loop_turn = asyncio.Lock()
        self.calls = Places(limits.calls, "calls")
        self.streams = Places(max(limits.calls // 4, 1), "streams")
        metrics.watch("queue_depth", "Inputs that are waiting for a device.", self.batcher.depth)
        metrics.watch("calls_in_flight", "Calls that have been let in.", lambda: self.calls.used)
        metrics.watch("reserved_bytes", "The memory that those are estimated to need.", lambda: self.admission.used)
        metrics.watch("calls_waiting", "Calls that are queued for memory.", lambda: len(self.admission.queue))
        # More threads than cores, so that a few huge images do not make a small one wait for a thread.
        self._threads = ThreadPoolExecutor(self.cores + 6, thread_name_prefix="host")
        self._background = ThreadPoolExecutor(1, thread_name_prefix="background")

    def offload(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> asyncio.Future[R]:
        """Run blocking work off the event loop."""
        return _submit(self._threads, function, *arguments)

    async def compute(self, heavy: bool, function: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
        """Offload the work only if it is heavy: a thread costs more than light work does."""
        return await self.offload(function, *arguments) if heavy else function(*arguments)

    async def run_on_loop(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
        """Run one short piece of a long job on the event loop. Other calls get a turn between any two such pieces."""
        async with self._loop_turn:
            await asyncio.sleep(0)
            return function(*arguments)

    def run_in_background(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> asyncio.Future[R]:
        """Run long work, such as a fit. All of it shares one thread, so it cannot hold up other calls."""
        return _submit(self._background, function, *arguments)

    def admitted_share(self) -> float:
        """Of whichever limit is nearer: calls or memory."""
        return max(self.calls.used / self.limits.calls, self.admission.used / self.admission.total)

    def close(self) -> None:
        self.batcher.close()
        self._threads.shutdown(cancel_futures=True)
        self._background.shutdown(cancel_futures=True)
