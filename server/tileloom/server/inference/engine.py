"""What every task runs on: the batcher for the model, and threads for the work around it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from tileloom.server.inference.batcher import Batcher
from tileloom.server.inference.device import Device, count_cores
from tileloom.server.limits import Limits

Arguments = TypeVarTuple("Arguments")
R = TypeVar("R")


class Engine:
    def __init__(self, devices: Sequence[Device], limits: Limits) -> None:
        self.devices = devices
        self.limits = limits
        self.cores = count_cores()
        self.batcher = Batcher(len(devices))
        # More threads than cores, so that a few huge images do not make a small one wait for a thread.
        self._threads = ThreadPoolExecutor(self.cores + 6, thread_name_prefix="host")
        self._background = ThreadPoolExecutor(1, thread_name_prefix="background")

    def offload(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> asyncio.Future[R]:
        """Run blocking work off the event loop."""
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def grind(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> asyncio.Future[R]:
        """Run long work, such as a fit. All of it shares one thread, so it cannot hold up other calls."""
        return asyncio.get_running_loop().run_in_executor(self._background, function, *arguments)

    def close(self) -> None:
        self.batcher.close()
        self._threads.shutdown(cancel_futures=True)
        self._background.shutdown(cancel_futures=True)
