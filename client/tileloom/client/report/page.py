"""report.html: one page that needs no other file."""

import base64
import html
from importlib import resources
from typing import Any

import jinja2
import numpy as np

from tileloom.client.datasets.rows import path_parts
from tileloom.client.report import names
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.wire.settings import UNKNOWN

_MOST_ROWS = 200
_MOST_PAIRS = 12


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def _confused_pairs(data: dict[str, Any]) -> list[tuple[str, str, int, float]]:
    """Truth, prediction, count, and that count's share of the true class."""
    counts, labels = np.array(data["confusion"]), [*data["labels"], UNKNOWN]
    wrong = counts * ~np.eye(len(counts), counts.shape[1], dtype=bool)
    order = np.argsort(-wrong, axis=None, kind="stable")[:_MOST_PAIRS]
    return [
        (labels[row], labels[column], int(wrong[row, column]), float(wrong[row, column] / counts[row].sum()))
        for row, column in zip(*np.unravel_index(order, wrong.shape), strict=True)
        if wrong[row, column]
    ]


def in_frame(page: str) -> str:
    """For a notebook, whose own styles must not mix with the page's."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def render_page(
    data: dict[str, Any], pictures: list[Thumbnail], unscored: list[Thumbnail], plots: dict[str, bytes]
) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "figure": names.figure,
        "named": lambda key: names.name_of(key, data),
        "interval": lambda key: names.interval(data, key),
        "data_url": _data_url,
        # The page is for sending on, so it leaves out where the files lie.
        "short_path": lambda item: "/".join(path_parts(item)[-2:]),
    }
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    segments = data["task"] == "segment"
    by_f1 = sorted(data["per_item"], key=lambda row: 2 if row["f1"] is None else row["f1"]) if segments else []
    return template.render(
        data=data,
        title="Cross-validation" if len(data.get("folds", ())) > 1 else names.TITLES[data["task"]],
        headlines=names.headlines(data),
        metrics=names.shown_metrics(data),
        plots=plots,
        pairs=_confused_pairs(data) if data["task"] == "classify" else [],
        worst=[picture for picture in pictures if not picture.label],
        by_class={picture.label: picture for picture in pictures if picture.label},
        unscored=unscored,
        rows=by_f1[:_MOST_ROWS],
        most_rows=_MOST_ROWS,
    )
