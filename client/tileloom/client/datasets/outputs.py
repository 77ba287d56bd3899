"""Naming and writing output files, so that none overwrites an input or another output."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tileloom.client.datasets.files import File, fold
from tileloom.wire.errors import InvalidSettings


def output_stems(files: Sequence[File]) -> list[str]:
    """Each file's stem. Where stems repeat the sub-folders are kept, and where those do too, the extension."""
    stems = [file.path.stem for file in files]
    if len(set(map(fold, stems))) < len(stems):
        stems = ["/".join((*file.folders, file.path.stem)) for file in files]
        counts = Counter(map(fold, stems))
        stems = [stem + file.path.suffix * (counts[fold(stem)] > 1) for stem, file in zip(stems, files, strict=True)]
    repeated = [stem for stem, count in Counter(map(fold, stems)).items() if count > 1]
    if repeated:
        raise InvalidSettings(f"two inputs would both be saved as {repeated[0]}; rename one")
    return stems


def protect(inputs: Iterable[object], outputs: Iterable[Path]) -> None:
    """Refuse outputs that are among the inputs, under whatever name."""

    def identity(path: Path) -> tuple[int, int] | None:
        try:
            status = path.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino

    existing = {key: path for path in outputs if (key := identity(path))}
    for path in inputs if existing else ():
        if isinstance(path, Path) and identity(path) in existing:
            raise InvalidSettings(f"writing there would overwrite the input {path}; choose another --out")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write to, which takes the path's place only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir():
        raise InvalidSettings(f"{path} is a folder, and a file is to be written there")
    if path.exists() and not path.is_file():  # Such as /dev/stdout.
        yield path
        return
    partial = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
