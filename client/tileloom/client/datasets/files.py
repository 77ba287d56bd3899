"""Finding files in folders and globs. Files are found by extension, and later decoded by content."""

import glob
import os
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tileloom.wire.errors import NotFound

_READABLE = ".png .jpg .jpeg .jpe .jfif .mpo .tif .tiff .bmp .gif .webp .ppm .pgm .pbm .pnm"
# These are found so that they fail by name, instead of dropping out of a data set unnoticed.
_UNREADABLE = ".heic .heif .avif .jp2 .jxl .dcm .dng .exr .tga"
IMAGES = frozenset(f"{_READABLE} {_UNREADABLE}".split())
ARRAYS = frozenset({".npy"})
TABLES = frozenset({".csv", ".tsv"})

Specs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One or more files, folders or globs."""


@dataclass(frozen=True)
class File:
    path: Path
    folders: tuple[str, ...]
    """Those between the search's root and the file."""


@dataclass(frozen=True)
class Found:
    files: list[File]
    passed_over: int

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def notes(self) -> list[str]:
        return [f"Passed over {self.passed_over} hidden or other files."] if self.passed_over else []


def fold(text: str) -> str:
    """For comparing names as file systems and people do: without case, and with accents in one form."""
    return unicodedata.normalize("NFC", text).casefold()


def natural_order(text: str) -> list[str | int]:
    """2 comes before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(folder: Path, skip: set[Path]) -> Iterator[Path]:
    """Files, and hidden folders as if they were files. `skip` grows, so that a link cannot make a loop."""
    skip = skip | {folder.resolve()}
    with os.scandir(folder) as entries:
        for entry in entries:
            path = folder / entry.name
            if _is_hidden(entry.name) or not entry.is_dir():
                yield path
            elif path.resolve() not in skip:
                yield from _walk(path, skip)


def find_files(specs: Specs, extensions: Collection[str] = IMAGES, skip: Path | None = None) -> Found:
    """The files in natural order, each once. Folders are searched at any depth, except for `skip`."""
    specs = [specs] if isinstance(specs, str | os.PathLike) else specs
    named: list[Path] = []
    for spec in specs:
        path = Path(spec).expanduser()
        matches = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        if not matches:
            raise NotFound(f"there is no file or folder {spec}")
        named += matches
    if len(specs) == 1 and named[0].is_file() and named == [Path(specs[0]).expanduser()]:
        return Found([File(named[0], ())], 0)

    seen: dict[str, Path] = {}
    roots = set()
    for path in named:
        is_folder = path.is_dir()
        roots.add(os.path.abspath(path if is_folder else path.parent))  # noqa: PTH100
        for found in _walk(path, {skip.resolve()} if skip else set()) if is_folder else [path]:
            seen.setdefault(os.path.abspath(found), found)  # noqa: PTH100
    depth = len(os.path.commonpath(list(roots)).rstrip(os.sep).split(os.sep))  # noqa: PTH206
    files = [
        File(seen[name], tuple(name.split(os.sep)[depth:-1]))  # noqa: PTH206
        for name in sorted(seen, key=natural_order)
        if seen[name].suffix.lower() in extensions and not _is_hidden(seen[name].name)
    ]
    if not files:
        kind = "tables" if extensions == TABLES else "images"
        raise NotFound(f"found no {kind} in {', '.join(map(str, specs[:3]))}")
    return Found(files, len(seen) - len(files))
