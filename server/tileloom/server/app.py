"""Running a server: in the foreground until a signal, or in the background for the length of a block."""

import asyncio
import gc
import logging
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, AsyncExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import uvloop
from prometheus_client import CollectorRegistry

from tileloom.core.heap import reuse_buffers
from tileloom.core.limits import Limits
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.monitoring.port import Probes, plain_port
from tileloom.server.monitoring.utilization import follow_utilization
from tileloom.server.registry import Registry
from tileloom.server.rpc.access import Access
from tileloom.server.rpc.listener import Listener
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.discovery import choose_devices
from tileloom.server.scheduling.engine import Engine
from tileloom.wire.errors import Unavailable
from tileloom.wire.settings import Precision

log = logging.getLogger(__name__)

_CLOSING_SECONDS = 0.5
"""Enough for a connection to close in good order. Cut off, its client prints a line on standard error."""

Supervisor = Callable[[CollectorRegistry, Probes], AbstractContextManager[None]]
"""For one worker of several: what takes its metrics and probes, in place of a port."""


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
    required: frozenset[str] = frozenset()
    """Models that must not be broken at the start."""

    def __post_init__(self) -> None:
        self.access.check(self.listen)


def _open_devices(settings: ServerSettings, metrics: Metrics, on_lost: Callable[[], None]) -> list[Device]:
    devices = choose_devices(settings.device) if isinstance(settings.device, str) else settings.device
    for device in devices:
        metrics.device_info(str(device)).set(1)
    if settings.metrics_listen and devices[0].gpu is not None:
        try:
            metrics.watch_gpus()
        except Exception as error:  # Serving matters more than this gauge.
            log.warning("cannot read the GPUs' memory: %s", error)
    return [replace(device, precision=settings.precision, on_lost=on_lost) for device in devices]


async def _follow_folders(registry: Registry, seconds: float, listener: Listener, probes: Probes) -> None:
    while seconds:
        await asyncio.sleep(seconds)
        try:
            await asyncio.to_thread(registry.refresh)
        except Exception:  # The next look may go better.
            log.exception("cannot look for changed models")
        if probes.ready != registry.ready:
            probes.ready = registry.ready
            await listener.set_serving(probes.ready)


class _Control:
    """What a running server shares with whoever started it."""

    def __init__(self) -> None:
        self.stop, self.started, self.probes = asyncio.Event(), Future[str](), Probes()


async def _run(settings: ServerSettings, control: _Control, supervisor: Supervisor | None = None) -> None:
    metrics, probes, loop = Metrics(), control.probes, asyncio.get_running_loop()

    def on_lost() -> None:
        probes.live = False
        loop.call_soon_threadsafe(control.stop.set)

    async with AsyncExitStack() as stack:
        # This port comes first, so that probes can tell a server that is warming up from a dead one.
        plain = None
        if supervisor:
            stack.enter_context(supervisor(metrics.registry, probes))
        elif settings.metrics_listen:
            plain = stack.enter_context(plain_port(settings.metrics_listen, metrics.registry, probes))
        devices = _open_devices(settings, metrics, on_lost)
        registry = Registry(settings.models, devices, metrics, settings.required)
        engine = stack.enter_context(closing(Engine(devices, settings.limits, metrics)))
        listener = Listener(engine, registry, settings.listen, settings.access, shared=bool(supervisor))
        await listener.start()
        stack.push_async_callback(listener.drain, settings.drain_seconds)
        chores = [_follow_folders(registry, settings.reload_seconds, listener, probes)]
        if settings.metrics_listen:
            chores.append(follow_utilization(metrics, len(devices), engine.cores, engine.admitted_share))
        for chore in chores:
            stack.callback(asyncio.create_task(chore).cancel)
        probes.ready, address = True, listener.address
        if not supervisor:
            log.info("listening on %s", address, extra={"fields": {"address": address, "metrics": plain}})
        control.started.set_result(address)
        await control.stop.wait()
        probes.ready = False
        log.info("draining")


def _calm_collector(_: object) -> None:
    """Each call makes hundreds of short-lived objects, which would set the collector off every other call."""
    gc.freeze()
    gc.set_threshold(20_000)


def _wake_in_turn() -> None:
    """Stop a thread that is woken from pushing another off its core, as gRPC's would several times in each call.

    That is Linux's batch policy, which threads inherit. It changes neither their priority nor their share of the CPU.
    """
    with suppress(AttributeError, OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def serve(settings: ServerSettings, supervisor: Supervisor | None = None) -> None:
    """Serve until SIGINT or SIGTERM, then let the calls in flight finish. Raises if the GPU is lost."""
    reuse_buffers()
    _wake_in_turn()
    control = _Control()
    control.started.add_done_callback(_calm_collector)
    # A fit, a model's run or a reload cannot be interrupted, and Python would wait for its thread.
    last_resort = threading.Timer(settings.drain_seconds + 1, lambda: os._exit(int(not control.probes.live)))
    last_resort.daemon = True

    async def main() -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, control.stop.set)
        stopping = asyncio.create_task(control.stop.wait())
        stopping.add_done_callback(lambda _: last_resort.start())
        await _run(settings, control, supervisor)

    try:
        uvloop.run(main())
    finally:
        last_resort.cancel()
    if not control.probes.live:
        raise Unavailable("the GPU has failed, and only a new process can use it again")


@contextmanager
def in_background(settings: ServerSettings) -> Iterator[str]:
    """Serve from a thread, and give the address."""
    loop, control = uvloop.new_event_loop(), _Control()

    def main() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            try:
                runner.run(_run(settings, control))
            except Exception as error:
                control.started.set_exception(error)

    thread = threading.Thread(target=main, name="server", daemon=True)
    thread.start()
    address = control.started.result()
    try:
        yield address
    finally:
        with suppress(RuntimeError):  # After a lost GPU, the loop has closed already.
            loop.call_soon_threadsafe(control.stop.set)
        thread.join()


@contextmanager
def embedded(
    models: Path | str | None = None, device: str = "auto", precision: Precision | None = None
) -> Iterator[str]:
    """Serve this process alone, on a socket in a folder that other users cannot enter. Gives the address."""
    # A socket's path has about 100 bytes at most, and gRPC reads it as a URI.
    parent = None if re.fullmatch(r"[\w/.-]{1,70}", tempfile.gettempdir(), re.ASCII) else "/tmp"
    with tempfile.TemporaryDirectory(prefix="tileloom-", dir=parent) as private:
        root = None if models is None else Path(models)
        settings = ServerSettings(
            root,
            f"unix:{private}/socket",
            device if root else "cpu",
            precision=precision,
            drain_seconds=_CLOSING_SECONDS,
        )
        with in_background(settings) as address:
            yield address
