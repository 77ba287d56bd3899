"""Several files that are one image: a DICOM series, or a file for each channel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileloom.client.datasets.files import File, split_name
from tileloom.client.inputs import Series, read_file
from tileloom.core.io.decode import open_image
from tileloom.core.io.dicom import find_series, is_dicom
from tileloom.core.limits import Limits
from tileloom.wire.errors import attempt

CHANNEL = re.compile(r"(.+)_(\d{4})")
"""nnU-Net's stems: a case, and then its channel."""


def paths_of(source: Any) -> list[Path]:
    """The files that an image is read from."""
    if isinstance(source, tuple):
        return [path for part in source for path in paths_of(part)]
    return list(source.paths) if isinstance(source, Series) else [source] if isinstance(source, Path) else []


def is_bare_dicom(path: Path) -> bool:
    """Scanners give their files no extension, or a string of numbers."""
    extension = split_name(path.name)[1]
    try:
        return (extension in ("", ".ima") or extension[1:].isdecimal()) and path.is_file() and is_dicom(path)
    except OSError:
        return False


def join_series(files: Sequence[File], bare: set[Path]) -> list[File]:
    """Each DICOM series takes the place of its files. It is named for its folder, if it is alone there."""
    folders: dict[Path, dict[Path, File]] = defaultdict(dict)
    for file in files:
        if file.path in bare or file.path.suffix.lower() in (".dcm", ".dicom"):
            folders[file.path.parent][file.path] = file
    joined: dict[Path, File | None] = {}
    for folder, slices in folders.items():
        found = [series for series in find_series(slices) if len(series.paths) > 1]
        for series in found:
            first = slices[series.paths[0]]
            joined |= dict.fromkeys(series.paths)
            alone = File(folder, first.folders[:-1], case=folder.resolve().name, parts=series)
            joined[first.path] = alone if len(found) == 1 else replace(first, case=first.path.name, parts=series)
    return [case for file in files if (case := joined.get(file.path, file))]


def _has_one_channel(path: Path) -> bool:
    image = attempt(lambda name: open_image(read_file(name), "image", Limits.from_environment(), 3), path)
    return getattr(image, "channels", 1) == 1


def join_channels(files: Sequence[File], channels: int) -> list[File]:
    """case_0000, case_0001 and so on are one case, if they count up to the channels that the model takes.

    Else they are left alone, since the frames of a film are numbered so too.
    """
    cases: dict[tuple[Path, str], dict[int, File]] = defaultdict(dict)
    for file in files:
        match = CHANNEL.fullmatch(file.stem)
        if not match or int(match[2]) in cases[file.path.parent, match[1]]:
            return list(files)
        cases[file.path.parent, match[1]][int(match[2])] = file
    if channels < 2 or max(map(max, cases.values())) != channels - 1 or not _has_one_channel(files[0].path):
        return list(files)
    joined = []
    for (folder, name), parts in cases.items():
        first = parts[min(parts)]
        extension = first.path.name.removeprefix(first.stem)
        # A channel that is missing then fails as a file that cannot be read.
        paths = tuple(parts[n].path if n in parts else folder / f"{name}_{n:04}{extension}" for n in range(channels))
        joined.append(File(folder / f"{name}{extension}", first.folders, parts=paths))
    return joined
