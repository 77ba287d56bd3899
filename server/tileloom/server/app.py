"""Running a server: in the foreground until a signal, or in the background for the length of a block."""

import asyncio
import gc
import logging
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import uvloop

from tileloom.core.limits import Limits
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.monitoring.port import plain_port
from tileloom.server.registry import Registry
from tileloom.server.rpc.access import Access
from tileloom.server.rpc.listener import listening
from tileloom.server.runtime.device import Device, choose_devices
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.settings import Precision

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerSettings:
    models: Path | None = None
    """A model folder, or a folder of them."""
    listen: str = "127.0.0.1:50051"
    device: str | Sequence[Device] = "auto"
    limits: Limits = field(default_factory=Limits.from_environment)
    access: Access = field(default_factory=Access)
    precision: Precision | None = None
    metrics_listen: str | None = None
    reload_seconds: float = 0
    """How often to look for changed models; 0 for never."""
    drain_seconds: float = 25

    def __post_init__(self) -> None:
        self.access.check(self.listen)


def _open_devices(settings: ServerSettings, metrics: Metrics) -> list[Device]:
    devices = choose_devices(settings.device) if isinstance(settings.device, str) else settings.device
    for device in devices:
        metrics.device_info(str(device)).set(1)
    if settings.metrics_listen and devices[0].gpu is not None:
        try:
            metrics.watch_gpus()
        except Exception as error:  # Serving matters more than this gauge.
            log.warning("cannot read the GPUs' memory: %s", error)
    return [replace(device, precision=settings.precision) for device in devices]


async def _follow_folders(registry: Registry, seconds: float) -> None:
    while seconds:
        await asyncio.sleep(seconds)
        await asyncio.to_thread(registry.refresh)


async def _run(settings: ServerSettings, stop: asyncio.Event, started: Future[str]) -> None:
    metrics, ready = Metrics(), threading.Event()
    async with AsyncExitStack() as stack:
        # This port comes first, so that probes can tell a server that is warming up from a dead one.
        plain = settings.metrics_listen and stack.enter_context(
            plain_port(settings.metrics_listen, metrics.registry, ready)
        )
        devices = _open_devices(settings, metrics)
        registry = Registry(settings.models, devices, metrics)
        engine = stack.enter_context(closing(Engine(devices, settings.limits, metrics)))
        serving = listening(engine, registry, settings.listen, settings.access, settings.drain_seconds)
        address = await stack.enter_async_context(serving)
        stack.callback(asyncio.create_task(_follow_folders(registry, settings.reload_seconds)).cancel)
        ready.set()
        log.info("listening on %s", address, extra={"fields": {"address": address, "metrics": plain}})
        started.set_result(address)
        await stop.wait()
        ready.clear()
        log.info("draining")


def _calm_collector(_: object) -> None:
    """Each call makes hundreds of short-lived objects, which would set the collector off every other call."""
    gc.freeze()
    gc.set_threshold(20_000)


def serve(settings: ServerSettings) -> None:
    """Serve until SIGINT or SIGTERM, then let the calls in flight finish."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        started = Future[str]()
        started.add_done_callback(_calm_collector)
        await _run(settings, stop, started)

    uvloop.run(main())


@contextmanager
def in_background(settings: ServerSettings) -> Iterator[str]:
    """Serve from a thread, and give the address."""
    loop, stop, ready = uvloop.new_event_loop(), asyncio.Event(), Future[str]()

    def main() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                runner.run(_run(settings, stop, ready))
            except Exception as error:
                ready.set_exception(error)

    thread = threading.Thread(target=main, name="server", daemon=True)
    thread.start()
    address = ready.result()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(stop.set)
        thread.join()


@contextmanager
def embedded(
    models: Path | str | None = None, device: str = "auto", precision: Precision | None = None
) -> Iterator[str]:
    """Serve this process alone, on a socket in a folder that other users cannot enter. Gives the address."""
    with tempfile.TemporaryDirectory(prefix="tileloom-") as private:
        root = None if models is None else Path(models)
        settings = ServerSettings(
            root, f"unix:{private}/socket", device if root else "cpu", precision=precision, drain_seconds=0
        )
        with in_background(settings) as address:
            yield address
