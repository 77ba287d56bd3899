"""Receiving a request within the memory limit. gRPC does not tell a message's size until all of it has arrived."""

import asyncio
from typing import Any

import psutil

from tileloom.core.limits import Limits
from tileloom.server.scheduling.admission import REQUEST_COPIES, Admission, Reservation, overloaded
from tileloom.server.scheduling.heap import trim_heap
from tileloom.wire.errors import DeadlineExceeded, InvalidInput, TileloomError
from tileloom.wire.status import SIZE_KEY

_WATCH_SECONDS = 0.02
_UPLOAD_IDLES = 10
"""An upload's progress cannot be seen, so all of it may take so many times `limits.idle`."""


def largest_request(limits: Limits) -> int:
    return min(limits.bytes, limits.memory // REQUEST_COPIES)


class Uploads:
    """A request that states its size is reserved before it is read. The others are watched as they arrive."""

    def __init__(self, admission: Admission, limits: Limits) -> None:
        self._admission, self._limits = admission, limits
        self._watched: list[asyncio.Timeout] = []
        self._process = psutil.Process()

    async def receive(self, context: Any, reservation: Reservation) -> bytes:
        seconds = _UPLOAD_IDLES * self._limits.idle
        stated = next((value for key, value in context.invocation_metadata() if key == SIZE_KEY), "")
        if weighed := stated.isdecimal() and len(stated) < 20:
            self._limits.check("bytes", int(stated), "the request")
            await reservation.grow(REQUEST_COPIES * int(stated))
        try:
            if weighed:
                resume = reservation.wait_for_caller()
                data = await asyncio.wait_for(context.read(), seconds)
                resume()
            else:
                data = await self._read_watched(context, seconds)
        except TimeoutError:
            raise DeadlineExceeded(f"the request took over {seconds} s to arrive; see --max-idle") from None
        if not isinstance(data, bytes):
            raise InvalidInput("the call ended without a whole request")
        reservation.request = REQUEST_COPIES * len(data)
        if len(data) > reservation.size:
            self._admission.resize(reservation, len(data))  # It is here already, even if the call now has to wait.
        if self._admission.is_large(reservation.request):
            await asyncio.to_thread(trim_heap)  # The pieces in which it arrived.
        await reservation.grow(reservation.request)
        return data

    async def _read_watched(self, context: Any, seconds: float) -> Any:
        """Give up on a long upload if the process grows by more than is free meanwhile. The oldest goes last."""
        loop, admission = asyncio.get_running_loop(), self._admission
        refusal: TileloomError | None = None
        before = 0
        timer: asyncio.TimerHandle

        def watch() -> None:
            nonlocal before, timer, refusal
            resident = self._process.memory_info().rss
            if not before:
                self._watched.append(timeout)
                timeout.reschedule(loop.time() + seconds)
            before = min(before or resident, resident)  # Memory that other calls give back must not hide the growth.
            oldest = self._watched[0] is timeout
            free = max(admission.total - admission.used, admission.total // 8)
            room = free if oldest else free // 8
            if resident - before <= room:
                timer = loop.call_later(_WATCH_SECONDS, watch)
                return
            refusal = overloaded("memory")
            if oldest and not admission.used:
                refusal = self._limits.exceeded("memory", "the request needs more memory than the server has")
            if not timeout.expired():
                timeout.reschedule(loop.time())

        timer = loop.call_later(_WATCH_SECONDS, watch)
        try:
            async with asyncio.timeout(None) as timeout:
                return await context.read()
        except TimeoutError as late:
            raise refusal or late from None
        finally:
            timer.cancel()
            if before:
                self._watched.remove(timeout)
