"""Forms batches from all callers' inputs, and runs them.

An idle device runs a lone request at once; batches form from whatever queues while it is busy.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device, DeviceArray, Tensor, concatenate
from tileloom.server.runtime.session import PLAIN, Route, Session
from tileloom.server.scheduling.admission import pin
from tileloom.server.scheduling.turns import Caller as Caller
from tileloom.server.scheduling.turns import Job, Queue, Share, take_job, take_rows

R = TypeVar("R")

_BACKGROUND_SHARE = 0.2
"""Of a device's time, for evaluations, while live calls would take it all."""
_QUICK_SECONDS = 0.0004
"""To hand a batch to the device's thread and back takes about as long, so a quiet event loop runs it itself."""
_ONE_CORE_SECONDS, _ONE_CORE_ROWS = 0.002, 8
"""With one core a second thread gains nothing, so even a busy event loop runs a batch that is as quick and as full.

Smaller ones still queue. If each call ended before the next began, the gatherer would never see how many there are.
"""
_IDLE_SECONDS = 1
"""A device that has had no work for so long hands its spare memory back."""


class _Kind(NamedTuple):
    """What inputs must have in common to share a batch."""

    session: Session
    route: Route
    shape: tuple[int, ...]
    dtype: object
    device: Device | None
    """Where they lie, if not on the host."""


_ONE_CORE = None
"""The kind of every job that takes one core."""
_Outcomes = list[tuple[Job, Tensor | Exception]]
Network = Callable[[Tensor], Any]


class Batcher:
    """Queues inputs by their kind, and feeds each device from a thread of its own.

    On a CPU, each further core has a thread too. Those run only jobs that take one core, and stand back while the
    device's own thread runs a batch.
    """

    def __init__(
        self, metrics: Metrics, devices: Sequence[Device], cores: int = 1, is_quiet: Callable[[], bool] = lambda: False
    ) -> None:
        """`is_quiet` says that the server has no more than one call."""
        self._metrics, self._devices, self._cores, self._is_quiet = metrics, devices, cores, is_quiet
        self._queues: dict[_Kind | None, Queue] = {}
        lock = threading.RLock()
        self._changed, self._core_wanted = threading.Condition(lock), threading.Condition(lock)
        self._in_batch = False
        self._last: tuple[_Kind, int, float] | None = None
        """The kind, the rows and the seconds of the last batch, if a CPU ran it and nothing has begun since."""
        self._closed = False
        self._owed = 0.0
        """The seconds of device time that evaluations have earned by waiting for live calls."""
        self._threads = [
            threading.Thread(target=self._feed, args=(index,), name=f"device-{index}", daemon=True)
            for index in range(len(devices))
        ]
        self._threads += [
            threading.Thread(target=self._feed_core, name=f"core-{core}", daemon=True)
            for core in range(1, cores if devices[0].gpu is None else 1)
        ]
        for thread in self._threads:
            thread.start()

    def submit(
        self, session: Session, inputs: Tensor, caller: Caller, route: Route = PLAIN, full: bool = False
    ) -> asyncio.Future[Any]:
        """The outputs for one or more inputs. Cancelling the future drops what has not run yet.

        `full` is for the parts of a long run, which should all give the network the same shape.
        """
        job = Job(inputs, len(inputs), asyncio.get_running_loop().create_future(), pin(), full)
        device = inputs.device if isinstance(inputs, DeviceArray) else None
        kind = _Kind(session, route, inputs.shape[1:], inputs.dtype, device)
        if not self._queues and self._suits_the_loop(kind, job.rows):
            self._run(kind, [Share(job, 0, job.rows)], 0, _deliver)
            return job.future
        with self._changed:
            self._queues.setdefault(kind, {}).setdefault(caller, deque()).append(job)
            self._changed.notify_all()
        return job.future

    def _suits_the_loop(self, kind: _Kind, rows: int) -> bool:
        last = self._last
        if not last or last[0] != kind or rows > kind.session.batch_sizes(kind.shape)[-1]:
            return False
        seconds = last[2] * max(rows / last[1], 1)  # Fewer rows may be padded, and so take no less.
        if self._cores == 1 and rows >= _ONE_CORE_ROWS:
            return seconds < _ONE_CORE_SECONDS
        return seconds < _QUICK_SECONDS and self._is_quiet()

    def submit_to_core(
        self, session: Session, work: Callable[[Network], R], rows: int, caller: Caller, route: Route = PLAIN
    ) -> asyncio.Future[R]:
        """The result of a function that makes about so many inputs, runs the network on them, and uses its outputs.

        All of that happens on one core, where the data stays in the cache, beside other such jobs. It is for calls
        that have work for every core, where `Session.suits_one_core`.
        """

        def network(batch: Tensor) -> Any:
            started = time.perf_counter()
            outputs = session.run(batch, 0, route._replace(one_core=True), False)
            self._count(session, len(batch), 0, started, [job])
            return outputs

        job = Job(lambda: work(network), rows, asyncio.get_running_loop().create_future(), pin())
        with self._changed:
            self._queues.setdefault(_ONE_CORE, {}).setdefault(caller, deque()).append(job)
            self._changed.notify()
            self._core_wanted.notify()
        return job.future

    def depth(self) -> int:
        with self._changed:
            jobs = [job for queue in self._queues.values() for waiting in queue.values() for job in waiting]
        return sum(job.rows - job.taken for job in jobs)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._core_wanted.notify_all()
        for thread in self._threads:
            thread.join()

    def _feed(self, index: int) -> None:
        def runnable() -> list[_Kind | None]:
            return [kind for kind in self._queues if not kind or kind.device in (None, self._devices[index])]

        patience = None
        while not self._closed:
            if self._run_next(index, self._changed, runnable, patience):
                patience = _IDLE_SECONDS
            elif not self._closed:
                self._devices[index].release_memory()
                patience = self._last = None

    def _feed_core(self) -> None:
        def runnable() -> list[_Kind | None]:
            return [_ONE_CORE] if _ONE_CORE in self._queues and not self._in_batch else []

        while self._run_next(0, self._core_wanted, runnable, None):
            pass

    def _run_next(
        self, index: int, news: threading.Condition, runnable: Callable[[], list[_Kind | None]], patience: float | None
    ) -> bool:
        with news:
            if not news.wait_for(lambda: self._closed or runnable(), patience) or self._closed:
                return False
            waiting = {kind: {caller.live for caller in self._queues[kind]} for kind in runnable()}
            contested = len(set().union(*waiting.values())) > 1
            live = not (contested and self._owed > 0)
            # The queue that has waited longest goes next, among those with a caller whose turn it is.
            kind = min(waiting, key=lambda kind: live not in waiting[kind])
            shares = self._take(kind, live)
            if self._in_batch and not kind:
                self._core_wanted.notify_all()
            self._in_batch, self._last = bool(kind), None
        started = time.perf_counter()
        if shares and kind:
            self._run(kind, shares, index, _deliver_from_thread)
        elif shares:
            self._run_on_core(shares[0].job)
        if contested:
            self._owed += (time.perf_counter() - started) * (_BACKGROUND_SHARE - (not live))
        return True

    def _take(self, kind: _Kind | None, live_first: bool) -> list[Share]:
        queue = self._queues.pop(kind)
        if kind:
            room, fill = kind.session.batch_sizes(kind.shape)[-1], self._devices[0].pads_batches
            shares = take_rows(queue, room, live_first, fill)
            shares += take_rows(queue, room - sum(share.rows for share in shares), not live_first, fill)
        else:
            shares = take_job(queue, live_first) or take_job(queue, not live_first)
        if queue:
            self._queues[kind] = queue
        return shares

    def _run(self, kind: _Kind, shares: list[Share], index: int, deliver: Callable[[_Outcomes], object]) -> None:
        started, full = time.perf_counter(), any(share.job.full for share in shares)
        try:
            batch = concatenate([job.inputs[start : start + rows] for job, start, rows in shares])
            outcomes = self._collect(shares, kind.session.run(batch, index, kind.route, full))
        except Exception as error:
            if len(shares) > 1:  # Only the caller whose input is at fault should fail.
                for share in shares:
                    self._run(kind, [share], index, deliver)
                return
            outcomes = [(shares[0].job, error)]
        else:
            padding = kind.session.padding(len(batch), kind.shape, full)
            self._count(kind.session, len(batch), padding, started, [job for job, start, _ in shares if not start])
        if not kind.device and self._devices[0].gpu is None:
            self._last = kind, sum(share.rows for share in shares), time.perf_counter() - started
        if outcomes:
            deliver(outcomes)
        for job, start, rows in shares:
            if start + rows == job.rows:
                job.unpin()

    def _run_on_core(self, job: Job) -> None:
        try:
            outcome = job.inputs()
        except Exception as error:
            outcome = error
        job.inputs = None  # It refers to the job, and holds the call's arrays.
        _deliver_from_thread([(job, outcome)])
        job.unpin()

    def _collect(self, shares: list[Share], output: Tensor) -> _Outcomes:
        """Give each job its rows of the output. Returns the jobs that this completes, with their results."""
        complete, offset = [], 0
        for job, start, rows in shares:
            part = output[offset : offset + rows]
            offset += rows
            with self._changed:  # Another device may be running other rows of the job.
                job.answered += 0 if start in job.outputs else rows
                job.outputs[start] = part
                if job.answered == job.rows:
                    complete.append(job)
        return [(job, concatenate([job.outputs[start] for start in sorted(job.outputs)])) for job in complete]

    def _count(self, session: Session, rows: int, padding: int, started: float, begun: list[Job]) -> None:
        metrics, name = self._metrics, session.name
        metrics.stage_seconds(name, "model").observe(time.perf_counter() - started)
        metrics.batch_size(name).observe(rows)
        metrics.padding(name).inc(padding)
        for job in begun:
            metrics.stage_seconds(name, "queue").observe(started - job.queued)


def _deliver_from_thread(outcomes: _Outcomes) -> None:
    outcomes[0][0].future.get_loop().call_soon_threadsafe(_deliver, outcomes)


def _deliver(outcomes: _Outcomes) -> None:
    """Runs on the event loop."""
    for job, outcome in outcomes:
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
