"""Recognising tileloom's outputs by their content, where that is proof enough."""

import base64
import csv
import json
import zipfile
from collections.abc import Callable
from pathlib import Path

_REPORT_KEYS = {"task", "count", "labels", "notes", "metrics", "intervals", "failed", "per_item", "seconds"}
# The pages of version 0.1 have no generator tag, and are known by their style sheet.
_PAGE_MARKS = (b'<meta name="generator" content="tileloom', b".strip { display:")
_FASTEST_ZLIB = b"\x78\x01"


def is_recognised(path: Path) -> bool:
    try:
        return any(test(path) for test in _TESTS.get(path.suffix.lower(), (_is_features, is_score_table)))
    except (OSError, ValueError, csv.Error, zipfile.BadZipFile):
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


def _is_report(path: Path) -> bool:
    data = json.loads(path.read_bytes())
    return isinstance(data, dict) and data.keys() >= _REPORT_KEYS


def _is_item_table(path: Path) -> bool:
    """The rows of the report beside it, with no column added."""
    report = path.with_name("report.json")
    if path.name != "per_item.csv" or not _is_report(report):
        return False
    data = json.loads(report.read_bytes())
    rows = data["per_item"]
    with path.open(encoding="utf-8", newline="") as stream:
        header, *cells = list(csv.reader(stream)) or [[]]
    first = rows[0] if rows else {"item": ""}
    endings = tuple(f"_{label}" for label in data["labels"])
    known = {
        *first,
        *(key for row in rows for key in row),
        *(f"{by}{key}" for key in first.get("slices", ()) for by in ("", "by_")),
    }
    return len(cells) == len(rows) and bool(header) and all(name in known or name.endswith(endings) for name in header)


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
