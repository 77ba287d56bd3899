"""The errors that tileloom reports. Each class carries its gRPC status."""

from collections.abc import Callable, Iterable
from typing import ClassVar, TypeVar

T = TypeVar("T")
R = TypeVar("R")


class TileloomError(Exception):
    """A failure whose message names the cause and is fit to show to the caller."""

    kind: ClassVar[str] = "internal"
    status: ClassVar[str] = "INTERNAL"


class InvalidInput(TileloomError):
    """An image, mask, table or model file cannot be read, or is ambiguous."""

    kind = "invalid_input"
    status = "INVALID_ARGUMENT"


class InvalidSettings(TileloomError):
    """The call itself is wrong, so it would fail for any image."""

    kind = "invalid_settings"
    status = "INVALID_ARGUMENT"


class NotFound(InvalidSettings):
    """No model, layer or file has that name."""

    kind = "not_found"
    status = "NOT_FOUND"


class LimitExceeded(TileloomError):
    """The input is past a stated limit. Sending it again cannot help."""

    kind = "limit_exceeded"
    status = "OUT_OF_RANGE"


class ModelFailure(TileloomError):
    """The model could not run, or gave values that cannot be right."""

    kind = "model_failure"


class Unavailable(TileloomError):
    """The server or the device cannot be reached."""

    kind = "unavailable"
    status = "UNAVAILABLE"


class DeadlineExceeded(TileloomError):
    """The call outlasted its timeout."""

    kind = "deadline_exceeded"
    status = "DEADLINE_EXCEEDED"


class Overloaded(TileloomError):
    """The server has no room for the call just now. It is worth sending again."""

    kind = "overloaded"
    status = "RESOURCE_EXHAUSTED"
    retry_seconds = 0.1


class Unauthenticated(TileloomError):
    """The bearer token is missing or wrong."""

    kind = "unauthenticated"
    status = "UNAUTHENTICATED"


KINDS = {error.kind: error for error in TileloomError.__subclasses__()} | {NotFound.kind: NotFound}


def attempt(function: Callable[[T], R], item: T | TileloomError) -> R | TileloomError:
    """Apply a function to one item of many. A failure, now or earlier, becomes the item's outcome."""
    if isinstance(item, TileloomError):
        return item
    try:
        return function(item)
    except Overloaded:  # No fault of the item's.
        raise
    except TileloomError as error:
        # A fresh error holds no traceback, and so none of the item's pixels.
        return type(error)(str(error))


def listing(values: Iterable[object], most: int = 12) -> str:
    """Values for an error message, cut short if there are many."""
    texts = [str(value) for value in values]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
