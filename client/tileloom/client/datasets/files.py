"""Finding files in folders and globs. Files are found by extension, and later decoded by content."""

import glob
import os
import re
import unicodedata
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tileloom.core.io.rasters.opening import SLIDE_SUFFIXES, TIFF_SUFFIXES
from tileloom.wire.errors import NotFound

_READABLE = ".png .jpg .jpeg .jpe .jfif .mpo .tif .tiff .bmp .gif .webp .ppm .pgm .pbm .pnm"
_VOLUMES = ".nii .nii.gz .nrrd .nhdr .mha .mhd .dcm .dicom"
# These are found so that they fail by name, instead of dropping out of a data set unnoticed.
_UNREADABLE = ".heic .heif .avif .jp2 .jxl .dng .exr .tga .czi .nd2 .lif"
IMAGES = frozenset(f"{_READABLE} {_VOLUMES} {_UNREADABLE}".split()) | SLIDE_SUFFIXES | TIFF_SUFFIXES
ARRAYS = frozenset({".npy"})
TABLES = frozenset({".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"})

Specs = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
"""One or more files, folders or globs."""

_DOUBLE_SUFFIX = re.compile(r"\.(nii\.gz|ome\.tiff?)$", re.IGNORECASE)
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class Listed:
    """What a table of images says about one of them."""

    name: str
    mask: Path | None
    region: Path | None
    group: str | None
    columns: dict[str, str]
    error: str | None


@dataclass(frozen=True)
class File:
    path: Path
    folders: tuple[str, ...]
    """Those between the search's root and the file."""
    listed: Listed | None = None
    parts: Any = None
    """The paths of its channels, or its DICOM series. The path then only names the case."""
    case: str | None = None
    """Its stem, where the path has no extension to take off."""

    @property
    def source(self) -> Any:
        return self.parts or self.path

    @property
    def stem(self) -> str:
        return self.case or split_name(self.path.name)[0]


@dataclass(frozen=True)
class Found:
    files: list[File]
    passed_over: list[File] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]


def split_name(name: str) -> tuple[str, str]:
    """The stem, and the extension in lower case. `.nii.gz` is one extension, and `.ome.tif` counts as `.tif`."""
    if double := _DOUBLE_SUFFIX.search(name):
        return name[: double.start()], double[0].lower().removeprefix(".ome")
    stem, _, extension = name.rpartition(".")
    return (stem, f".{extension.lower()}") if stem else (name, "")


def as_text(name: str) -> str:
    """A file's name with the bytes that are not UTF-8 spelt out, as %E9, so that it can be sent and stored."""
    return name if name.isascii() else _UNDECODED.sub(lambda byte: f"%{ord(byte[0]) - 0xDC00:02X}", name)


def fold(text: str) -> str:
    """For comparing names as file systems and people do: without case, and with accents in one form."""
    return unicodedata.normalize("NFC", as_text(text)).casefold()


def natural_order(text: str) -> list[str | int]:
    """2 comes before 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def as_list(specs: Specs) -> list[str | os.PathLike[str]]:
    return [specs] if isinstance(specs, str | os.PathLike) else list(specs)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _walk(root: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder once, with its files. Hidden folders count as files.

    Links come last, so that a folder is found under its own name, and a link back up is not followed.
    """
    waiting = deque([root])
    seen: set[Path] = set()
    while waiting:
        folder = waiting.popleft()
        real = folder.resolve()
        if real in seen or (seen and any(start.resolve().is_relative_to(real) for start in (root, folder.parent))):
            continue
        seen.add(real)
        files = []
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                path = folder / entry.name
                if is_hidden(entry.name) or not (path.is_dir() if entry.is_symlink() else entry.is_dir()):
                    files.append(path)
                elif entry.is_symlink():
                    waiting.append(path)
                else:
                    waiting.appendleft(path)
        yield folder, files


def _expand(pattern: Path) -> list[Path]:
    """Python's own `**` follows links in circles."""
    if "**" not in pattern.parts:
        return list(map(Path, glob.glob(str(pattern))))  # noqa: PTH207
    at = pattern.parts.index("**")
    roots = [root for root in _expand(Path(*pattern.parts[:at])) if root.is_dir()]
    rest = pattern.parts[at + 1 :]
    folders = (folder for root in roots for folder, _ in _walk(root))
    return [path for folder in folders for path in _expand(Path(glob.escape(str(folder)), *rest))] if rest else roots


def common_root(folders: Collection[Path]) -> Path:
    return Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))  # noqa: PTH100


def folders_below(root: Path, folder: Path) -> tuple[str, ...]:
    return tuple(map(as_text, Path(os.path.abspath(folder)).parts[len(root.parts) :]))  # noqa: PTH100


def search(specs: Specs, extensions: Collection[str]) -> Found:
    """The files in natural order, each once. Folders are searched at any depth. A file named alone is always taken."""
    specs, named = as_list(specs), []
    for spec in specs:
        path = Path(spec).expanduser()
        matches = [path] if path.exists() else _expand(path)
        if not matches:
            raise NotFound(f"there is no file or folder {spec}")
        named += matches
    if len(specs) == 1 and named[0].is_file() and named == [Path(specs[0]).expanduser()]:
        return Found([File(named[0], ())])

    listed: dict[Path, list[Path]] = {}
    starts = set()
    for path in named:
        is_folder = path.is_dir()
        starts.add(path if is_folder else path.parent)
        for folder, paths in _walk(path) if is_folder else [(path.parent, [path])]:
            listed.setdefault(folder, []).extend(paths)
    root = common_root(starts)
    seen: dict[tuple[Path, str], File] = {}
    for folder in sorted(listed, key=lambda folder: (len(folder.parts), folder.is_symlink())):
        real, folders = folder.resolve(), folders_below(root, folder)
        for path in listed[folder]:
            seen.setdefault((real, path.name), File(path, folders))
    found = Found([])
    for file in sorted(seen.values(), key=lambda file: natural_order("/".join((*file.folders, file.path.name)))):
        if split_name(file.path.name)[1] in extensions and not is_hidden(file.path.name):
            found.files.append(file)
        else:
            found.passed_over.append(file)
    return found


def require_files(found: Found, specs: Specs, kind: str) -> Found:
    if not found.files:
        raise NotFound(f"found no {kind} in {', '.join(map(str, as_list(specs)[:3]))}")
    return found
