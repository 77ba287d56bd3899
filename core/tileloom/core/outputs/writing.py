"""Replacing files at once, through symbolic links, and with their permissions kept."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tileloom.core.outputs.locks import locked
from tileloom.core.outputs.ownership import is_device, record, recorded_runs
from tileloom.wire.errors import InvalidSettings


def check_not_inputs(inputs: Iterable[object], outputs: Iterable[Path]) -> None:
    """Refuse outputs that are among the inputs, under whatever name. No option overrides this."""

    def identity(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino

    existing = {key for path in outputs if (key := identity(path))}
    for path in inputs if existing else ():
        if isinstance(path, Path) and identity(path) in existing:
            raise InvalidSettings(f"writing there would overwrite the input {path}; choose another --out")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden file to write to, with the path's extension. It takes the path's place once the block has succeeded."""
    if path.is_dir():
        raise InvalidSettings(f"{path} is a folder, and a file is to be written there")
    if is_device(path):
        yield path
        return
    target = Path(os.path.realpath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-40:]}")
    try:
        partial.touch()
        if target.exists():  # Before any content, so that a private file's successor is never open to others.
            partial.chmod(target.stat().st_mode | 0o600)
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(folder: Path, stale: Iterable[Path] = (), run: str = "") -> Iterator[Callable[[Path], Path]]:
    """Write files that belong together: all take their places when the block has succeeded, or none does.

    The block gets a function from an output's path to the file to write in its place. Those of the `stale` paths that
    the block did not write are removed, if they are tileloom's. Call `check_replaceable` first, before any long work.
    """
    folder.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    with ExitStack() as staged:

        def stage(path: Path) -> Path:
            paths.append(path)
            return staged.enter_context(replacing(path))

        yield stage
        with locked(folder):
            for path in recorded_runs(path for path in stale if path not in paths):
                path.unlink()
            staged.close()
            record((path for path in paths if not is_device(path)), run)
