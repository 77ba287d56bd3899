"""Recognising tileloom's outputs by their content, where that is proof enough."""

import base64
import csv
import json
import zipfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

_REPORT_KEYS = {"task", "count", "labels", "notes", "metrics", "intervals", "failed", "per_item", "seconds"}
# The pages of version 0.1 have no generator tag, and are known by their style sheet.
_PAGE_MARKS = (b'<meta name="generator" content="tileloom', b".strip { display:")
_FASTEST_ZLIB = b"\x78\x01"


def is_recognised(path: Path) -> bool:
    try:
        return any(test(path) for test in _TESTS.get(path.suffix.lower(), (_is_features, is_score_table)))
    except (OSError, ValueError, TypeError, LookupError, AttributeError, csv.Error, zipfile.BadZipFile):
        return False


def is_mask(path: Path) -> bool:
    """A PNG that has tileloom's palette and compression level, and no other chunk."""
    import numpy as np

    from tileloom.core.io.render import MOST_CLASSES, mask_png

    with path.open("rb") as file:
        start = file.read(1024)
    colours = int.from_bytes(start[33:37]) // 3
    if start[37:41] != b"PLTE" or not 2 <= colours <= MOST_CLASSES:
        return False
    end = 45 + 3 * colours
    same_palette = start[33:end] == mask_png(np.zeros((1, 1), np.uint8), colours)[33:end]
    return same_palette and start[end + 4 : end + 10] == b"IDAT" + _FASTEST_ZLIB


def _is_probabilities(path: Path) -> bool:
    """(H, W, classes) in float32, beside a mask of that size and so many classes."""
    import numpy as np

    mask = path.with_suffix(".png")
    if not is_mask(mask):
        return False
    with mask.open("rb") as file:
        start = file.read(37)
    width, height, palette_bytes = (int.from_bytes(start[at : at + 4]) for at in (16, 20, 33))
    array = np.lib.format.open_memmap(path, mode="r")
    return bool(array.dtype == np.float32 and array.shape == (height, width, palette_bytes // 3))


class _Outline(NamedTuple):
    """What a report says of the table of its items."""

    items: int
    columns: frozenset[str]
    endings: tuple[str, ...]


@lru_cache(4)
def _read_outline(path: Path, stamp: tuple[int, ...]) -> _Outline | None:
    """A large report takes long to parse, and each file beside it asks again. `stamp` changes with the file."""
    alike: dict[tuple[str, ...], dict[str, object]] = {}  # The first row with some keys stands for all that have them.
    data = json.loads(
        path.read_bytes(), object_hook=lambda row: alike.setdefault(tuple(row), row) if "item" in row else row
    )
    if not isinstance(data, dict) or not data.keys() >= _REPORT_KEYS:
        return None
    rows = data["per_item"]
    first = rows[0] if rows else {"item": ""}
    slices = (f"{by}{key}" for key in first.get("slices", ()) for by in ("", "by_"))
    columns = frozenset(first).union(*rows, slices)
    return _Outline(len(rows), columns, tuple(f"_{label}" for label in data["labels"]))


def _outline(path: Path) -> _Outline | None:
    status = path.stat()
    return _read_outline(path, (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


def _is_report(path: Path) -> bool:
    return _outline(path) is not None


def _is_item_table(path: Path) -> bool:
    """The rows of the report beside it, with no column added."""
    if path.name != "per_item.csv" or not (report := _outline(path.with_name("report.json"))):
        return False
    with path.open(encoding="utf-8", newline="") as stream:
        rows = csv.reader(stream)
        header, count = next(rows, []), sum(1 for _ in rows)
    known = all(name in report.columns or name.endswith(report.endings) for name in header)
    return count == report.items and bool(header) and known


def _is_item_states(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return path.name == "items.npz" and {"format.npy", "items.npy", "pictures.json"} <= {*archive.namelist()}


def _is_page(path: Path) -> bool:
    marked = path.name == "report.html" and any(mark in path.read_bytes() for mark in _PAGE_MARKS)
    return marked and _is_report(path.with_suffix(".json"))


def _is_plot(path: Path) -> bool:
    """The report's page holds a copy of each of its plots."""
    page = path.with_name("report.html")
    return page.is_file() and _is_page(page) and b"," + base64.b64encode(path.read_bytes()) + b'"' in page.read_bytes()


def _is_features(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.namelist() == ["paths.npy", "labels.npy", "features.npy"]


def is_score_table(path: Path) -> bool:
    """Its first rows hold float32 values rounded to nine digits, as other writers of tables do not give them."""
    import numpy as np

    with path.open(encoding="utf-8", errors="replace", newline="") as stream:
        if stream.read(5) != "file,":
            return False
        if not stream.readline().endswith("\r\n"):
            return False
        rows = list(csv.reader(stream.readlines(2**16)))
    cells = [cell for row in rows for cell in row[1:]]
    values = np.array(cells, np.float64)
    rounded = [float(f"{value:.9g}") for value in values.clip(0, 1).astype(np.float32).tolist()]
    return rounded == values.tolist() and any(float(f"{value:.7g}") != value for value in rounded)


_TESTS: dict[str, tuple[Callable[[Path], bool], ...]] = {
    ".png": (is_mask, _is_plot),
    ".npy": (_is_probabilities,),
    ".npz": (_is_features, _is_item_states),
    ".json": (_is_report,),
    ".html": (_is_page,),
    ".csv": (_is_item_table, is_score_table),
}
