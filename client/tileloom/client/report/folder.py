"""A report's folder."""

import json
from pathlib import Path
from typing import Any

from tileloom.client.datasets.outputs import replacing
from tileloom.client.datasets.tables import open_table, write_rows
from tileloom.client.report.thumbnail import Thumbnail

_PLOTS = ("roc", "precision_recall", "calibration", "confusion", "error_rates", "det", "rank", "scores", "training")
REPORT_FILES = ("report.json", "per_item.csv", "report.html", *(f"{name}.png" for name in _PLOTS))


def write_report(folder: Path, data: dict[str, Any], pictures: list[Thumbnail], unscored: list[Thumbnail]) -> Path:
    from tileloom.client.report.page import render_page
    from tileloom.client.report.plots import draw_plots

    # The figures go first, so that they are safe whatever happens to the pictures.
    replaces_report = (folder / "report.json").exists()
    with replacing(folder / "report.json") as path:
        path.write_text(json.dumps(data, allow_nan=False) + "\n")
    rows = data["per_item"]
    with replacing(folder / "per_item.csv") as path, open_table(path) as stream:
        write_rows(stream, [rows[0] if rows else ["item"], *(row.values() for row in rows)])
    plots = draw_plots(data)
    for name in _PLOTS:
        if name in plots:
            (folder / f"{name}.png").write_bytes(plots[name])
        elif replaces_report:  # An earlier run's plot would pass for this one's.
            (folder / f"{name}.png").unlink(missing_ok=True)
    with replacing(folder / "report.html") as path:
        path.write_text(render_page(data, pictures, unscored, plots), encoding="utf-8", errors="replace")
    return folder / "report.html"
