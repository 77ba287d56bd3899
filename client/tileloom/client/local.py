"""A server inside the caller's own process, for `Client.local`."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from tileloom.wire.settings import Precision


def start(
    models: str | os.PathLike[str] | None, device: str, precision: Precision | None
) -> tuple[str, Callable[[], None]]:
    """Serve a model folder, or a folder of them. Gives the address, and the function that stops the server."""
    from tileloom.client.cli import extras

    running = ExitStack()
    folder = None if models is None else Path(models).expanduser()
    return running.enter_context(extras.server().embedded(folder, device, precision)), running.close
