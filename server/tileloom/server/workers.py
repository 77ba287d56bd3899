"""Several server processes on one port, for hosts where Python's lock lets one process use too few of the cores.

The kernel spreads connections over the workers. This process replaces those that die, and serves their metrics.
"""

import logging
import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from typing import Any

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.metrics_core import Metric

from tileloom.core.limits import count_cores, set_threads
from tileloom.server.app import ServerSettings, serve
from tileloom.server.monitoring.logs import log_as_json
from tileloom.server.monitoring.merging import merge, totals
from tileloom.server.monitoring.port import Probes, plain_port
from tileloom.wire.access import split_address
from tileloom.wire.errors import InvalidSettings, TileloomError, Unavailable

log = logging.getLogger(__name__)

_REPORT_SECONDS = 0.5
_SILENT_SECONDS = 60
"""A worker that has not reported for so long is frozen."""
_RESTART_SECONDS = 1


@dataclass(frozen=True)
class _Report:
    ready: bool
    metrics: list[Metric]

    @property
    def models(self) -> set[str]:
        samples = (
            sample for family in self.metrics if family.name == "tileloom_model_info" for sample in family.samples
        )
        return {sample.labels["model"] for sample in samples if sample.value and self.ready}


def _work(settings: ServerSettings, log_level: str, pipe: Connection) -> None:
    """A worker's main function."""
    log_as_json(log_level)

    @contextmanager
    def reporting(registry: CollectorRegistry, probes: Probes) -> Iterator[None]:
        def report() -> None:
            with suppress(OSError):
                while True:
                    with sending:
                        pipe.send(_Report(probes.live and probes.ready, list(registry.collect())))
                    time.sleep(_REPORT_SECONDS)
            os.kill(os.getpid(), signal.SIGTERM)  # The supervisor is gone.

        threading.Thread(target=report, name="reports", daemon=True).start()
        yield

    sending = threading.Lock()
    try:
        serve(settings, reporting)
    except TileloomError as error:
        with sending:
            pipe.send(error)
        raise SystemExit(1) from None


class _Worker:
    def __init__(self, settings: ServerSettings, log_level: str) -> None:
        context = multiprocessing.get_context("spawn")  # Neither gRPC nor CUDA survives a fork.
        self._pipe, theirs = context.Pipe(duplex=False)
        self.process = context.Process(target=_work, args=(settings, log_level, theirs))
        self.process.start()
        theirs.close()
        self.report, self.started = _Report(False, []), time.monotonic()
        self.error: TileloomError | None = None
        self._heard = self.started

    def listen(self) -> bool:
        """Take in what it has sent. False once it has died."""
        alive = self.process.is_alive()
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                message, self._heard = self._pipe.recv(), time.monotonic()
                if isinstance(message, _Report):
                    self.report = message
                else:
                    self.error = message
        # Loading a large model can hold Python's lock for long, so only a worker that is serving can be too silent.
        if alive and self.report.ready and time.monotonic() - self._heard > _SILENT_SECONDS:
            self.process.kill()
        return alive


class _Pool:
    def __init__(self, settings: ServerSettings, count: int, log_level: str) -> None:
        self._settings, self._log_level = settings, log_level
        self.workers = [_Worker(settings, log_level) for _ in range(count)]
        self._retired: list[Metric] = []
        self._replacing = threading.Lock()
        self._restarts = Counter("tileloom_worker_restarts", "Workers that died and were replaced.", registry=None)

    def collect(self) -> list[Metric]:
        with self._replacing:
            parts = [self._retired, *(worker.report.metrics for worker in self.workers)]
        return [*merge(parts), *self._restarts.collect()]

    def tend(self, started: bool) -> None:
        for place, worker in enumerate(self.workers):
            if worker.listen():
                continue
            cause = worker.error or Unavailable(f"a worker ended with the status {worker.process.exitcode}")
            if not started:
                raise cause
            worker.report = replace(worker.report, ready=False)
            if time.monotonic() - worker.started >= _RESTART_SECONDS:
                log.error("replacing the worker with the process id %s: %s", worker.process.pid, cause)
                # The others may hold an older version of a broken model. A worker without it would fail its callers.
                served = frozenset(name for other in self.workers for name in other.report.models)
                with self._replacing:
                    self._retired = merge([self._retired, totals(worker.report.metrics)])
                    self.workers[place] = _Worker(replace(self._settings, required=served), self._log_level)
                self._restarts.inc()

    def stop(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for worker in self.workers:
            worker.process.terminate()
        while any([worker.listen() for worker in self.workers]) and time.monotonic() < deadline:  # noqa: C419
            time.sleep(0.05)
        for worker in self.workers:
            worker.process.kill()


@contextmanager
def _claimed_port(address: str) -> Iterator[str]:
    """Bind a port that nobody uses, and only then let the workers share it. Gives the address with its real port."""
    host, port = split_address(address)
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as claim:
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            claim.bind((host, port))
        except OSError as error:
            raise Unavailable(f"cannot listen on {address}: {error.strerror}") from None
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 0)
        claim.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        yield f"{address.rpartition(':')[0]}:{claim.getsockname()[1]}"


def serve_workers(settings: ServerSettings, count: int, log_level: str = "info") -> None:
    """Serve from `count` processes until SIGINT or SIGTERM. Each has an equal part of the threads, memory and calls."""
    limits = settings.limits
    if settings.listen.startswith("unix:"):
        raise InvalidSettings("--workers needs a HOST:PORT to listen on")
    if count > limits.calls:
        raise InvalidSettings(f"{count} workers need --max-calls of at least {count}")
    set_threads(max(count_cores() // count, 1))
    share = replace(limits, memory=limits.memory // count, calls=limits.calls // count, workers=count)
    signals: list[int] = []
    probes, started = Probes(), False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    with ExitStack() as stack:
        address = stack.enter_context(_claimed_port(settings.listen))
        registry = CollectorRegistry()
        plain = settings.metrics_listen and stack.enter_context(plain_port(settings.metrics_listen, registry, probes))
        pool: Any = _Pool(replace(settings, listen=address, limits=share), count, log_level)
        stack.callback(pool.stop, settings.drain_seconds + 2)
        registry.register(pool)
        while not signals:
            pool.tend(started)
            ready = [worker.report.ready for worker in pool.workers]
            probes.ready = any(ready) if started else all(ready)
            if probes.ready and not started:
                started = True
                log.info("listening on %s", address, extra={"fields": {"address": address, "metrics": plain}})
            time.sleep(0.05)
        probes.ready = False
