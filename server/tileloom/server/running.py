"""Running a server: in the foreground until a signal, or in the background for the length of a block."""

import asyncio
import logging
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tileloom.server.inference.device import Device, choose_devices
from tileloom.server.inference.engine import Engine
from tileloom.server.inference.registry import Registry
from tileloom.server.limits import Limits
from tileloom.server.rpc.listener import is_local, listening
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import Precision

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServerSettings:
    models: Path | None = None
    """A model folder, or a folder of them."""
    listen: str = "127.0.0.1:50051"
    device: str | Sequence[Device] = "auto"
    limits: Limits = field(default_factory=Limits.from_environment)
    insecure: bool = False
    precision: Precision | None = None
    drain_seconds: float = 25

    def __post_init__(self) -> None:
        if not is_local(self.listen) and not self.insecure:
            raise InvalidSettings(f"anyone who can reach {self.listen} could call it; to allow that, add --insecure")


async def _run(settings: ServerSettings, stop: asyncio.Event, ready: Future[str]) -> None:
    devices = choose_devices(settings.device) if isinstance(settings.device, str) else settings.device
    devices = [replace(device, precision=settings.precision) for device in devices]
    registry = Registry(settings.models, devices)
    engine = Engine(devices, settings.limits)
    try:
        async with listening(engine, registry, settings.listen, settings.drain_seconds) as address:
            log.info("listening on %s", address)
            ready.set_result(address)
            await stop.wait()
    finally:
        engine.close()


def serve(settings: ServerSettings) -> None:
    """Serve until SIGINT or SIGTERM, then let the calls in flight finish."""

    async def main() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        await _run(settings, stop, Future())

    asyncio.run(main())


@contextmanager
def in_background(settings: ServerSettings) -> Iterator[str]:
    """Serve from a thread, and give the address."""
    loop, stop, ready = asyncio.new_event_loop(), asyncio.Event(), Future[str]()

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
