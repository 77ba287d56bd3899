"""Forms batches from all callers' inputs, and runs them.

An idle device runs a lone request at once; batches form from whatever queues while it is busy.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device, DeviceArray, Tensor, concatenate
from tileloom.server.runtime.session import PLAIN, Route, Session
from tileloom.server.scheduling.admission import pin
from tileloom.server.scheduling.gathering import Gatherer

_BACKGROUND_SHARE = 0.2
"""Of a device's time, for evaluations, while live calls would take it all."""
_IDLE_SECONDS = 1
"""A device that has had no work for so long hands its spare memory back."""


@dataclass(eq=False)
class Caller:
    """One call. Callers take equal turns, however much each has queued."""

    live: bool = True
    """Someone is waiting for this answer, so it goes before an evaluation's work."""


@dataclass(eq=False)
class _Job:
    inputs: Tensor
    future: asyncio.Future[Any]
    full: bool
    unpin: Callable[[], None]
    queued: float = field(default_factory=time.perf_counter)
    taken: int = 0
    answered: int = 0
    outputs: dict[int, Tensor] = field(default_factory=dict)


class _Share(NamedTuple):
    """The rows of one job that are in one batch."""

    job: _Job
    start: int
    rows: int


class _Kind(NamedTuple):
    """What inputs must have in common to share a batch."""

    session: Session
    route: Route
    shape: tuple[int, ...]
    dtype: object
    device: Device | None
    """Where they lie, if not on the host."""


_Queue = dict[Caller, deque[_Job]]


class Batcher:
    """Queues inputs by their kind, and feeds each device from a thread of its own."""

    def __init__(self, metrics: Metrics, devices: Sequence[Device]) -> None:
        self._metrics, self._devices = metrics, devices
        self._queues: dict[_Kind, _Queue] = {}
        self._changed = threading.Condition()
        self._gatherer = Gatherer(self._wake)
        self._closed = False
        self._owed = 0.0
        """The seconds of device time that evaluations have earned by waiting for live calls."""
        self._threads = [
            threading.Thread(target=self._feed, args=(index,), name=f"device-{index}", daemon=True)
            for index in range(len(devices))
        ]
        for thread in self._threads:
            thread.start()

    def submit(
        self, session: Session, inputs: Tensor, caller: Caller, route: Route = PLAIN, full: bool = False
    ) -> asyncio.Future[Any]:
        """The outputs for one or more inputs. Cancelling the future drops what has not run yet.

        `full` is for the parts of a long run, which should all give the network the same shape.
        """
        job = _Job(inputs, asyncio.get_running_loop().create_future(), full, pin())
        device = inputs.device if isinstance(inputs, DeviceArray) else None
        kind = _Kind(session, route, inputs.shape[1:], inputs.dtype, device)
        with self._changed:
            self._queues.setdefault(kind, {}).setdefault(caller, deque()).append(job)
        if device:
            self._wake()
        else:
            self._gatherer.add(len(inputs), job.future)
        return job.future

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def depth(self) -> int:
        with self._changed:
            jobs = [job for queue in self._queues.values() for waiting in queue.values() for job in waiting]
        return sum(len(job.inputs) - job.taken for job in jobs)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _feed(self, index: int) -> None:
        patience = None
        while not self._closed:
            if self._run_next(index, patience):
                patience = _IDLE_SECONDS
            elif not self._closed:
                self._devices[index].release_memory()
                patience = None

    def _run_next(self, index: int, patience: float | None) -> bool:
        def runnable() -> list[_Kind]:
            return [kind for kind in self._queues if kind.device in (None, self._devices[index])]

        with self._changed:
            if not self._changed.wait_for(lambda: self._closed or runnable(), patience) or self._closed:
                return False
            waiting = {kind: {caller.live for caller in self._queues[kind]} for kind in runnable()}
            contested = len(set().union(*waiting.values())) > 1
            live = not (contested and self._owed > 0)
            # The queue that has waited longest goes next, among those with a caller whose turn it is.
            kind = min(waiting, key=lambda kind: live not in waiting[kind])
            shares = self._take_batch(kind, live)
        started = time.perf_counter()
        if shares:
            self._run(kind, shares, index)
        if contested:
            self._owed += (time.perf_counter() - started) * (_BACKGROUND_SHARE - (not live))
        return True

    def _take_batch(self, kind: _Kind, live_first: bool) -> list[_Share]:
        queue, room = self._queues.pop(kind), kind.session.batch_sizes(kind.shape)[-1]
        fill = self._devices[0].pads_batches
        shares = _take_turns(queue, room, live_first, fill)
        shares += _take_turns(queue, room - sum(share.rows for share in shares), not live_first, fill)
        if queue:
            self._queues[kind] = queue
        return shares

    def _run(self, kind: _Kind, shares: list[_Share], index: int) -> None:
        started, full = time.perf_counter(), any(share.job.full for share in shares)
        outcomes: list[tuple[_Job, Tensor | Exception]]
        try:
            batch = concatenate([job.inputs[start : start + rows] for job, start, rows in shares])
            outcomes = self._collect(shares, kind.session.run(batch, index, kind.route, full))
        except Exception as error:
            if len(shares) > 1:  # Only the caller whose input is at fault should fail.
                for share in shares:
                    self._run(kind, [share], index)
                return
            outcomes = [(shares[0].job, error)]
        else:
            self._count(kind, shares, started, full)
        if outcomes:
            shares[0].job.future.get_loop().call_soon_threadsafe(_deliver, outcomes)
        for job, start, rows in shares:
            if start + rows == len(job.inputs):
                job.unpin()

    def _collect(self, shares: list[_Share], output: Tensor) -> list[tuple[_Job, Tensor | Exception]]:
        """Give each job its rows of the output. Returns the jobs that this completes, with their results."""
        complete, offset = [], 0
        for job, start, rows in shares:
            part = output[offset : offset + rows]
            offset += rows
            with self._changed:  # Another device may be running other rows of the job.
                job.answered += 0 if start in job.outputs else rows
                job.outputs[start] = part
                if job.answered == len(job.inputs):
                    complete.append(job)
        return [(job, concatenate([job.outputs[start] for start in sorted(job.outputs)])) for job in complete]

    def _count(self, kind: _Kind, shares: list[_Share], started: float, full: bool) -> None:
        metrics, name, size = self._metrics, kind.session.name, sum(share.rows for share in shares)
        metrics.stage_seconds(name, "model").observe(time.perf_counter() - started)
        metrics.batch_size(name).observe(size)
        metrics.padding(name).inc(kind.session.padding(size, kind.shape, full))
        for share in shares:
            if not share.start:
                metrics.stage_seconds(name, "queue").observe(started - share.job.queued)


def _take_turns(queue: _Queue, room: int, live: bool, fill: bool) -> list[_Share]:
    """Share out the room in a batch equally. A caller that is served goes to the back of the queue.

    Without `fill`, the parts of a long run are not joined, since each is large enough and joining would copy them.
    """
    shares: list[_Share] = []
    waiting = deque(caller for caller in queue if caller.live == live)
    while room and waiting:
        turn = max(1, room // len(waiting))
        caller = waiting.popleft()
        jobs = queue.pop(caller)
        job = jobs[0]
        rows = 0 if job.future.done() else min(turn, len(job.inputs) - job.taken)
        if rows:
            shares.append(_Share(job, job.taken, rows))
            job.taken += rows
            room -= rows
        else:
            job.unpin()
        if not rows or job.taken == len(job.inputs):
            jobs.popleft()
        if jobs:
            queue[caller] = jobs
            if fill or not rows or jobs[0] is job or not job.full:
                waiting.append(caller)
    return shares


def _deliver(outcomes: list[tuple[_Job, Tensor | Exception]]) -> None:
    """Runs on the event loop."""
    for job, outcome in outcomes:
        if job.future.done():
            continue
        if isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.future.set_result(outcome)
