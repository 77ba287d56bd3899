"""Receiving a request within the memory limit. gRPC does not tell a message's size until all of it has arrived."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import psutil

from tileloom.core.heap import trim_heap
from tileloom.core.limits import Limits
from tileloom.server.scheduling.admission import REQUEST_COPIES, Admission, Reservation, current_reservation, overloaded
from tileloom.wire.errors import DeadlineExceeded, InvalidInput
from tileloom.wire.status import SIZE_KEY

_WATCH_SECONDS = 0.02
_UPLOAD_IDLES = 10
"""An upload's progress cannot be seen, so all of it may take so many times `limits.idle`."""


def largest_request(limits: Limits) -> int:
    return min(limits.bytes, limits.memory // REQUEST_COPIES)


def _too_slow(seconds: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"the request took over {seconds} s to arrive; see --max-idle")


@dataclass
class _Upload:
    """One of unknown size."""

    began: float
    resident: int = 0
    """The least memory that the process has had since this was first looked at."""
    refusal: Exception | None = None


class Uploads:
    """A request that states its size is reserved before it is read. The others are watched as they arrive."""

    def __init__(self, admission: Admission, limits: Limits) -> None:
        self._admission, self._limits = admission, limits
        self._watched: dict[asyncio.Task[Any], _Upload] = {}
        """The oldest first."""
        self._timer: asyncio.TimerHandle | None = None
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
                data = await self._read_watched(context)
        except TimeoutError:
            raise _too_slow(seconds) from None
        if not isinstance(data, bytes):
            raise InvalidInput("the call ended without a whole request")
        reservation.request = REQUEST_COPIES * len(data)
        if len(data) > reservation.size:
            self._admission.resize(reservation, len(data))  # It is here already, even if the call now has to wait.
        if self._admission.is_large(reservation.request):
            await asyncio.to_thread(trim_heap)  # The pieces in which it arrived.
        await reservation.grow(reservation.request)
        return data

    async def receive_parts(self, context: Any, size: int, parse: Callable[[bytes], bytes]) -> memoryview:
        """So many more bytes, from the call's further messages. They are reserved first, and held only once."""
        self._limits.check("bytes", size, "the request")
        reservation, seconds = current_reservation(), _UPLOAD_IDLES * self._limits.idle
        reservation.request += size
        await reservation.grow(reservation.request)
        data, filled = np.empty(size, np.uint8).data, 0  # Unlike a bytearray, it is not cleared first.
        resume = reservation.wait_for_caller()
        try:
            async with asyncio.timeout(seconds):
                while isinstance(message := await context.read(), bytes):
                    part = parse(message)
                    if not part or filled + len(part) > size:
                        raise InvalidInput(f"after the request, each message holds more of its array's {size:,} bytes")
                    data[filled : filled + len(part)] = part
                    filled += len(part)
        except TimeoutError:
            raise _too_slow(seconds) from None
        finally:
            resume()
        if filled < size:
            raise InvalidInput(f"the call ended after {filled:,} of its array's {size:,} bytes")
        return data.toreadonly()

    async def _read_watched(self, context: Any) -> Any:
        """Nearly all are over before they are looked at, so they share one timer."""
        loop, task = asyncio.get_running_loop(), cast(asyncio.Task[Any], asyncio.current_task())
        upload = self._watched[task] = _Upload(loop.time())
        self._timer = self._timer or loop.call_later(_WATCH_SECONDS, self._watch)
        try:
            return await context.read()
        except asyncio.CancelledError:
            if upload.refusal and not task.uncancel():
                raise upload.refusal from None
            raise
        finally:
            del self._watched[task]

    def _watch(self) -> None:
        """Give up on a long upload if the process grows by more than is free meanwhile. The oldest goes last."""
        loop, admission = asyncio.get_running_loop(), self._admission
        self._timer = loop.call_later(_WATCH_SECONDS, self._watch) if self._watched else None
        ages = {task: loop.time() - upload.began for task, upload in self._watched.items() if not upload.refusal}
        long = [task for task, age in ages.items() if age >= _WATCH_SECONDS]
        resident = self._process.memory_info().rss if long else 0
        free = max(admission.total - admission.used, admission.total // 8)
        for task in long:
            upload, oldest = self._watched[task], task is long[0]
            # Memory that other calls give back must not hide the growth.
            upload.resident = min(upload.resident or resident, resident)
            if resident - upload.resident > (free if oldest else free // 8):
                upload.refusal = overloaded("memory")
                if oldest and not admission.used:
                    upload.refusal = self._limits.exceeded(
                        "memory", "the request needs more memory than the server has"
                    )
            elif ages[task] > _UPLOAD_IDLES * self._limits.idle:
                upload.refusal = TimeoutError()
            if upload.refusal:
                task.cancel()
