"""Forms batches from all callers' inputs, and runs them.

An idle device runs a request at once; batches form from whatever queues while it is busy.
"""

import asyncio
import threading
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from tileloom.core.types import Array
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.session import Session


@dataclass(eq=False)
class Caller:
    """One call. Callers take equal turns, however much each has queued."""

    live: bool = True
    """Someone is waiting for this answer, so it goes before an evaluation's work."""


@dataclass(eq=False)
class _Job:
    inputs: Array
    future: asyncio.Future[Array]
    queued: float = field(default_factory=time.perf_counter)
    taken: int = 0
    outputs: dict[int, Array] = field(default_factory=dict)
    answered: int = 0


@dataclass(frozen=True)
class _Share:
    """The rows of one job that are in one batch."""

    job: _Job
    start: int
    count: int


_Queue = dict[Caller, deque[_Job]]


class Batcher:
    """Queues inputs by session and shape, and feeds each device from a thread of its own."""

    def __init__(self, metrics: Metrics, devices: int = 1) -> None:
        self._metrics = metrics
        self._queues: dict[tuple[Session, tuple[int, ...]], _Queue] = {}
        self._changed = threading.Condition()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._feed, args=(device,), name=f"device-{device}", daemon=True)
            for device in range(devices)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, session: Session, inputs: Array, caller: Caller) -> asyncio.Future[Array]:
        """The outputs for one or more inputs. Cancelling the future drops what has not run yet."""
        job = _Job(inputs, asyncio.get_running_loop().create_future())
        with self._changed:
            self._queues.setdefault((session, inputs.shape[1:]), {}).setdefault(caller, deque()).append(job)
            self._changed.notify()
        return job.future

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

    def _feed(self, device: int) -> None:
        while self._run_next(device):
            pass

    def _run_next(self, device: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._closed)
            if self._closed:
                return False
            session, shares = self._next_batch()
            if self._queues:
                self._changed.notify()
        if shares:
            self._run(session, shares, device)
        return True

    def _next_batch(self) -> tuple[Session, list[_Share]]:
        """The queue that has waited longest goes next, those with a live caller first."""
        key = min(self._queues, key=lambda key: not any(caller.live for caller in self._queues[key]))
        session, shape = key
        queue = self._queues.pop(key)
        room = session.batch_sizes(shape)[-1]
        shares = _take_turns(queue, room, live=True)
        shares += _take_turns(queue, room - sum(share.count for share in shares), live=False)
        if queue:
            self._queues[key] = queue
        return session, shares

    def _run(self, session: Session, shares: list[_Share], device: int) -> None:
        outcome: Array | Exception
        started = time.perf_counter()
        try:
            rows = [share.job.inputs[share.start : share.start + share.count] for share in shares]
            outcome = session.run(rows[0] if len(rows) == 1 else np.concatenate(rows), device)
        except Exception as error:
            if len(shares) > 1:  # Only the caller whose input is at fault should fail.
                for share in shares:
                    self._run(session, [share], device)
                return
            outcome = error
        shares[0].job.future.get_loop().call_soon_threadsafe(_deliver, shares, outcome)
        if not isinstance(outcome, Exception):
            self._count(session, shares, started)

    def _count(self, session: Session, shares: list[_Share], started: float) -> None:
        metrics, size = self._metrics, sum(share.count for share in shares)
        metrics.stage_seconds(session.name, "model").observe(time.perf_counter() - started)
        metrics.batch_size(session.name).observe(size)
        metrics.padding(session.name).inc(session.padding(size, shares[0].job.inputs.shape[1:]))
        for share in shares:
            if not share.start:
                metrics.stage_seconds(session.name, "queue").observe(started - share.job.queued)


def _take_turns(queue: _Queue, room: int, live: bool) -> list[_Share]:
    """Share out the room in a batch equally. A caller that is served goes to the back of the queue."""
    shares = []
    waiting = deque(caller for caller in queue if caller.live == live)
    while room and waiting:
        turn = max(1, room // len(waiting))
        caller = waiting.popleft()
        jobs = queue.pop(caller)
        job = jobs[0]
        count = 0 if job.future.done() else min(turn, len(job.inputs) - job.taken)
        if count:
            shares.append(_Share(job, job.taken, count))
            job.taken += count
            room -= count
        if not count or job.taken == len(job.inputs):
            jobs.popleft()
        if jobs:
            queue[caller] = jobs
            waiting.append(caller)
    return shares


def _deliver(shares: list[_Share], outcome: Array | Exception) -> None:
    """Runs on the event loop."""
    offset = 0
    for share in shares:
        job = share.job
        if job.future.done():
            pass
        elif isinstance(outcome, Exception):
            job.future.set_exception(outcome)
        else:
            job.outputs[share.start] = outcome[offset : offset + share.count]
            job.answered += share.count
            if job.answered == len(job.inputs):
                parts = [job.outputs[start] for start in sorted(job.outputs)]
                job.future.set_result(parts[0] if len(parts) == 1 else np.concatenate(parts))
        offset += share.count


def abandon(future: asyncio.Future[Array]) -> None:
    """Drop a job whose outputs, or failure, nobody will look at."""
    if not future.cancel() and not future.cancelled():
        future.exception()
