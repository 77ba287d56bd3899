"""The only place where the client loads the server and the converter, which its base install lacks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tileloom.wire.errors import InvalidSettings


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InvalidSettings(
            f'this needs {error.name}, which comes with tileloom\'s `cpu` or `gpu` extra: pip install ".[cpu]"'
        ) from None


def server() -> Any:
    with _needing_extra():
        import tileloom.server

    return tileloom.server


def converter() -> Any:
    with _needing_extra():
        import tileloom.convert

    return tileloom.convert
