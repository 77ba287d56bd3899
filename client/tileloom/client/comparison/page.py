"""comparison.html: one page that needs no other file."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from tileloom.client.comparison import summary
from tileloom.client.comparison.differences import LEAST_CHANGE
from tileloom.client.inputs import read_file
from tileloom.client.report import names
from tileloom.client.report.page import render
from tileloom.client.report.result import Report
from tileloom.core.io.panels import image_panel
from tileloom.core.limits import Limits
from tileloom.wire.errors import TileloomError

Data = dict[str, Any]

_MOST_PICTURES = 24
_MOST_STRIPS = 6


def _image(*items: str) -> dict[str, bytes]:
    """A report keeps thumbnails of its worst items only. Another item's is made from its file, if that is there."""
    for path in map(Path, items):
        with suppress(TileloomError, ImportError, OSError):
            if path.is_file() and (panels := image_panel(read_file(path), Limits())):
                return panels
    return {}


def _strip(a: dict[str, bytes], b: dict[str, bytes]) -> dict[str, bytes]:
    sources = {"Image": (a | b).get("image"), "Truth": (a | b).get("truth")}
    sources |= {"A's errors": a.get("errors"), "B's errors": b.get("errors")}
    return {name: image for name, image in sources.items() if image}


def _pictured(data: Data, changes: list[Data], a: Report, b: Report) -> list[Data]:
    stored = [{picture.row["item"]: picture.panels for picture in side.pictures} for side in (a, b)]
    entries: list[Data] = [
        own | {"in_a": stored[0].get(own["item_in_a"], {}), "in_b": stored[1].get(own["item"], {})} for own in changes
    ]
    if names.segments(data["task"]):
        return [own | {"panels": _strip(own["in_a"], own["in_b"])} for own in entries if own["in_a"] or own["in_b"]][
            :_MOST_STRIPS
        ]
    shown = (
        own | (own["in_b"] or own["in_a"] or _image(own["item"], own["item_in_a"])) for own in entries[:_MOST_PICTURES]
    )
    return [entry for entry in shown if "image" in entry]


def render_comparison(data: Data, a: Report, b: Report) -> str:
    first, second = (data[side]["model"] | data[side]["settings"] for side in "ab")
    return render(
        "comparison.html",
        data,
        tables=summary.tables(data),
        sides=summary.sides(data),
        headings=summary.HEADINGS,
        cells=summary.cells,
        verdict=summary.verdict,
        least_change=LEAST_CHANGE,
        pictured={change: _pictured(data, data[change], a, b) for change in ("broken", "fixed")},
        settings=[
            (key, first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)
        ],
    )
