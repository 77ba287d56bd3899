"""Admission: each call has one reservation of memory, and calls that do not fit wait in arrival order.

A reservation opens before a request's bytes are read, grows once the images' headers tell what the work needs, and
is freed when the reply has been sent and the last thread has stopped working for the call.
"""

import asyncio
import bisect
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Self

from tileloom.core.heap import trim_heap
from tileloom.core.limits import Limits
from tileloom.wire.errors import Overloaded

REQUEST_COPIES = 3
"""A request is held as received, as parsed, and as read out of its message."""

_current: ContextVar["Reservation | None"] = ContextVar("reservation", default=None)


def request_bytes(*received: object) -> int:
    """The memory of a request's files and arrays."""
    total = 0
    for data in received:
        if isinstance(data, tuple):
            total += request_bytes(*data)
        else:
            size = len(data) if isinstance(data, bytes) else getattr(getattr(data, "values", data), "nbytes", 0)
            total += REQUEST_COPIES * size
    return total


def overloaded(what: str) -> Overloaded:
    return Overloaded(f"the server is at its limit of {what}; try again shortly")


class Reservation:
    """The memory of one call, or of one message of a stream. As a context manager, it is the current one."""

    def __init__(self, admission: "Admission", ticket: float, live: bool) -> None:
        self.ticket, self.live = ticket, live
        self.waits = True
        """Otherwise it is refused whenever it would have to."""
        self.size = self.wanted = self.request = 0
        self.turn: asyncio.Future[None] | None = None
        self._admission, self._loop = admission, asyncio.get_running_loop()
        self._settled: int | None = None
        self._pins: set[object] = set()

    async def grow(self, size: int) -> None:
        """Hold at least so many bytes in all."""
        while size > self.size:
            if self.turn:  # Another task of the same call is in the queue.
                await asyncio.wait([self.turn])
                await asyncio.sleep(0)
            else:
                await self._admission.acquire(self, size)

    def pin(self) -> Callable[[], None]:
        """Keep the memory reserved, even if the caller leaves, until the result is called from any thread."""
        self._pins.add(token := object())

        def unpin() -> None:
            self._pins.discard(token)
            if self._settled is not None and not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._release)

        return unpin

    def wait_for_caller(self) -> Callable[[], None]:
        """For an upload or a reply, until the result is called. After `limits.idle` seconds it counts as stalled."""
        timer = self._loop.call_later(self._admission.limits.idle, self._admission.stall, self)

        def resume() -> None:
            timer.cancel()
            self._admission.stalled.discard(self)

        return resume

    def settle(self, size: int) -> None:
        """The call is over, and only so many bytes are left once its threads have stopped."""
        self._settled = size
        self._release()

    def close(self) -> None:
        self.settle(0)

    def _release(self) -> None:
        if self._settled is not None and not self._pins:
            self._admission.resize(self, self._settled)

    def make_current(self) -> None:
        _current.set(self)

    def __enter__(self) -> Self:
        self._outer = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._outer)
        self.close()


def current_reservation() -> Reservation:
    reservation = _current.get()
    assert reservation, "only a call has a reservation"
    return reservation


async def reserve(work_bytes: int) -> None:
    """Wait until the current call holds so many bytes on top of its request's. A second call does not add up."""
    if reservation := _current.get():
        await reservation.grow(reservation.request + work_bytes)


def pin() -> Callable[[], None]:
    """`Reservation.pin` of the current call, for work that is handed to a thread or a device."""
    reservation = _current.get()
    return reservation.pin() if reservation else lambda: None


class Admission:
    """Shares out `limits.memory`. It belongs to the event loop."""

    def __init__(self, limits: Limits) -> None:
        self.total, self.used = limits.memory, 0
        self.queue: list[Reservation] = []
        self.limits = limits
        self._holders: set[Reservation] = set()
        self.stalled: set[Reservation] = set()
        self._tickets = itertools.count()

    def open(self, live: bool = True) -> Reservation:
        """An empty reservation. A stream's is never refused for overload, and goes behind only one live call."""
        first = None if live else next((waiter for waiter in self.queue if waiter.live), None)
        return Reservation(self, first.ticket + 0.5 if first else next(self._tickets), live)

    async def admit(self, request: int, live: bool = True) -> Reservation:
        """A reservation that holds a request's memory. The caller closes it."""
        reservation = self.open(live)
        reservation.request = request
        try:
            await reservation.grow(request)
        except BaseException:
            reservation.close()
            raise
        return reservation

    async def acquire(self, reservation: Reservation, size: int) -> None:
        if size > self.total:
            # What the work needs is known only once the request has been read.
            needs = "the call needs about" if size > reservation.request > 0 else "the request alone needs"
            raise self.limits.exceeded("memory", f"{needs} {size:,} bytes of memory")
        reservation.wanted = size
        if not self.queue and self._fits(reservation):
            self._set_size(reservation, size)
            return
        if not reservation.waits:
            raise overloaded("memory")
        turn = reservation.turn = asyncio.get_running_loop().create_future()
        bisect.insort(self.queue, reservation, key=lambda waiter: waiter.ticket)
        try:
            self._serve()
            # The test ignores the call's own size, so that a large call is as likely to get a place as a small one.
            ahead = sum(waiter.wanted for waiter in self.queue if waiter.ticket < reservation.ticket)
            if not turn.done() and reservation.live and ahead >= self.total:
                raise overloaded("memory")
            await turn
        finally:
            reservation.turn = None
            turn.cancel()
            if reservation in self.queue:
                self.queue.remove(reservation)
                self._serve()

    def is_large(self, size: int) -> bool:
        return size >= max(self.total // 8, 2**24)

    def resize(self, reservation: Reservation, size: int) -> None:
        if self.is_large(reservation.size - size):
            asyncio.get_running_loop().run_in_executor(None, trim_heap)
        self._set_size(reservation, size)
        if self.queue:
            self._serve()

    def stall(self, reservation: Reservation) -> None:
        """Its caller has stopped sending or reading. gRPC cannot drop a reply, so nobody should wait for that."""
        if reservation.size:
            self.stalled.add(reservation)
            self._serve()

    def _fits(self, waiter: Reservation) -> bool:
        return self.used + waiter.wanted - waiter.size <= self.total

    def _set_size(self, reservation: Reservation, size: int) -> None:
        self.used += size - reservation.size
        reservation.size = size
        if size:
            self._holders.add(reservation)
        else:
            self._holders.discard(reservation)
            self.stalled.discard(reservation)

    def _answer(self, waiter: Reservation, admitted: bool) -> None:
        self.queue.remove(waiter)
        assert waiter.turn
        if admitted:
            self._set_size(waiter, waiter.wanted)
            waiter.turn.set_result(None)
        else:
            waiter.turn.set_exception(overloaded("memory"))

    def _serve(self) -> None:
        """Admit in order. Later calls pass the first that does not fit only within the memory that it leaves over."""
        self.queue = [waiter for waiter in self.queue if waiter.turn and not waiter.turn.done()]
        usable = self.total - sum(holder.size for holder in self.stalled)
        spare = None
        for waiter in list(self.queue):
            extra = waiter.wanted - waiter.size
            if waiter.wanted > usable:
                self._answer(waiter, False)
            elif self._fits(waiter) and (spare is None or extra <= spare):
                self._answer(waiter, True)
                spare = spare and spare - extra
            elif spare is None:
                spare = usable - waiter.wanted - sum(h.size for h in self._holders if h.ticket > waiter.ticket)
        if self.queue and self._holders <= {*self.queue, *self.stalled}:
            self._break_deadlock()

    def _break_deadlock(self) -> None:
        """Nothing is running, and the requests of the waiting calls take up the room that the first one needs."""
        fitting = next(filter(self._fits, self.queue), None)
        latest = next((waiter for waiter in reversed(self.queue) if waiter.live and waiter.size), None)
        if fitting or not latest:  # Streams cannot be refused, so among them alone the limit gives way.
            self._answer(fitting or self.queue[0], True)
        else:
            self._answer(latest, False)


class Places:
    """A bound on the calls or streams in flight. It belongs to the event loop."""

    def __init__(self, total: int, what: str) -> None:
        self.used, self._total, self._what = 0, total, what

    def take(self) -> None:
        """Refuses at once if there is no room."""
        if self.used == self._total:
            raise overloaded(self._what)
        self.used += 1

    def give_back(self) -> None:
        self.used -= 1
