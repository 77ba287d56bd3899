"""Queued work, and how callers take turns at it."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tileloom.server.runtime.device import Tensor


@dataclass(eq=False)
class Caller:
    """One call. Callers take equal turns, however much each has queued."""

    live: bool = True
    """Someone is waiting for this answer, so it goes before an evaluation's work."""


@dataclass(eq=False)
class Job:
    inputs: Any
    """Rows for the network, or a function that makes its own and runs them on one core."""
    rows: int
    future: asyncio.Future[Any]
    unpin: Callable[[], None]
    full: bool = False
    queued: float = field(default_factory=time.perf_counter)
    taken: int = 0
    answered: int = 0
    outputs: dict[int, Tensor] = field(default_factory=dict)


class Share(NamedTuple):
    """The rows of one job that are in one batch."""

    job: Job
    start: int
    rows: int


Queue = dict[Caller, deque[Job]]


def take_job(queue: Queue, live: bool) -> list[Share]:
    """The next caller's first job, whole. That caller goes to the back of the queue."""
    while caller := next((caller for caller in queue if caller.live == live), None):
        jobs = queue.pop(caller)
        job = jobs.popleft()
        if jobs:
            queue[caller] = jobs
        if not job.future.done():
            return [Share(job, 0, job.rows)]
        job.inputs = None
        job.unpin()
    return []


def take_rows(queue: Queue, room: int, live: bool, fill: bool) -> list[Share]:
    """Share out the room in a batch equally. A caller that is served goes to the back of the queue.

    Without `fill`, the parts of a long run are not joined, since each is large enough and joining would copy them.
    """
    shares: list[Share] = []
    waiting = deque(caller for caller in queue if caller.live == live)
    while room and waiting:
        turn = max(1, room // len(waiting))
        caller = waiting.popleft()
        jobs = queue.pop(caller)
        job = jobs[0]
        rows = 0 if job.future.done() else min(turn, job.rows - job.taken)
        if rows:
            shares.append(Share(job, job.taken, rows))
            job.taken += rows
            room -= rows
        else:
            job.unpin()
        if not rows or job.taken == job.rows:
            jobs.popleft()
        if jobs:
            queue[caller] = jobs
            if fill or not rows or jobs[0] is job or not job.full:
                waiting.append(caller)
    return shares
