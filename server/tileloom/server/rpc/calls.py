"""What surrounds every call: errors become statuses here, and nowhere else."""

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar, cast

import grpc

from tileloom.wire.errors import TileloomError
from tileloom.wire.status import to_status

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
Method = TypeVar("Method", bound=Callable[..., Awaitable[Any]])


def rpc(method: Method) -> Method:
    @functools.wraps(method)
    async def guarded(servicer: Any, request: Any, context: Context) -> Any:
        try:
            return await method(servicer, request, context)
        except TileloomError as error:
            status = to_status(error)
        except Exception:
            log.exception("%s failed", method.__name__)
            status = to_status(TileloomError("the server met an error of its own; its log has the details"))
        await context.abort(*status)

    return cast(Method, guarded)
