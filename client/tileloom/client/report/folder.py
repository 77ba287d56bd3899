"""A report's folder."""

import io
import json
import zipfile
from pathlib import Path
from typing import Any

from tileloom.client.datasets.tables import open_table, write_rows
from tileloom.client.report.tables import item_rows
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.core.outputs import check_replaceable, writing
from tileloom.wire.errors import InvalidInput, NotFound

_PLOTS = ("roc", "precision_recall", "calibration", "confusion", "error_rates", "det", "rank", "scores", "training")
REPORT_FILES = ("report.json", "per_item.csv", "report.html", "items.npz", *(f"{name}.png" for name in _PLOTS))
_KEYS = {"task", "labels", "count", "metrics", "intervals", "per_class", "per_item", "failed", "settings", "model"}
_NEWEST_FORMAT = 2


def write_report(
    folder: Path,
    data: dict[str, Any],
    pictures: list[Thumbnail],
    unscored: list[Thumbnail],
    states: bytes,
    force: bool,
) -> Path:
    """An earlier report is replaced whole, so that none of its files can pass for this one's."""
    from tileloom.client.report.page import render_page
    from tileloom.client.report.plots import draw_plots

    plots, rows = draw_plots(data), item_rows(data)
    files = {f"{name}.png": image for name, image in plots.items()}
    files["report.json"] = (json.dumps(data, allow_nan=False) + "\n").encode()
    files["report.html"] = render_page(data, pictures, unscored, plots).encode(errors="replace")
    if states:
        files["items.npz"] = _add_pictures(states, pictures)
    check_replaceable([folder / name for name in (*files, "per_item.csv")], force)
    with writing(folder, stale=[folder / name for name in REPORT_FILES]) as stage:
        for name, content in files.items():
            stage(folder / name).write_bytes(content)
        with open_table(stage(folder / "per_item.csv")) as stream:
            first = next(rows, None)
            write_rows(stream, [["item"]] if first is None else [first, first.values()])
            write_rows(stream, (row.values() for row in rows))
    return folder / "report.html"


def _add_pictures(states: bytes, pictures: list[Thumbnail]) -> bytes:
    """The thumbnails go in the same archive as the states, since a comparison shows them."""
    with zipfile.ZipFile(buffer := io.BytesIO(states), "a") as archive:
        if "pictures.json" not in archive.namelist():
            index = [{"row": picture.row, "label": picture.label, "panels": [*picture.panels]} for picture in pictures]
            archive.writestr(zipfile.ZipInfo("pictures.json"), json.dumps(index))
            for number, picture in enumerate(pictures):
                for name, image in picture.panels.items():
                    archive.writestr(zipfile.ZipInfo(f"pictures/{number}/{name}"), image)
    return buffer.getvalue()


def read_report(path: Path) -> tuple[dict[str, Any], list[Thumbnail], bytes]:
    """A report's data, pictures and states. One of format 1, or a lone JSON file, has only its data."""
    file = path / "report.json" if path.is_dir() else path.with_suffix(".json") if path.suffix == ".html" else path
    if not file.is_file():
        raise NotFound(
            f"{path} holds no report.json; write one with `tileloom evaluate --out` or `tileloom score --out`"
        )
    try:
        data = json.loads(file.read_bytes())
        if not isinstance(data, dict) or not data.keys() >= _KEYS:
            raise ValueError("it lacks a report's keys")
        if data.get("format", 1) > _NEWEST_FORMAT:
            raise ValueError("a newer version wrote it; upgrade tileloom")
        data = {"groups": None, "slices": {}, "confused": [], "operating_points": [], "folds": []} | data
        items = file.with_name("items.npz")
        if "format" not in data or file.name != "report.json" or not items.is_file():
            return data, [], b""
        with zipfile.ZipFile(items) as archive:
            pictures = [
                Thumbnail(
                    own["row"], {name: archive.read(f"pictures/{n}/{name}") for name in own["panels"]}, own["label"]
                )
                for n, own in enumerate(json.loads(archive.read("pictures.json")))
            ]
        return data, pictures, items.read_bytes()
    except (ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"cannot read {path} as a report of tileloom: {error}") from None
