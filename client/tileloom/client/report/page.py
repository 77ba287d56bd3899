"""report.html: one page that needs no other file."""

import base64
import html
from typing import Any

import jinja2

from tileloom.client.datasets.rows import path_parts
from tileloom.client.report import names
from tileloom.client.report.thumbnail import Thumbnail
from tileloom.core.io.label_maps import hex_colour
from tileloom.core.io.panels import OUTCOMES
from tileloom.core.io.render import class_colours

Data = dict[str, Any]

_MOST_ROWS = 500
_MOST_CLASSES = 1000
_MOST_IN_ORDER = 20
"""More classes than this are listed worst first."""
_MOST_IN_CAPTION = 4
_PANELS = ("image", "truth", "prediction", "errors")


def _data_url(image: bytes) -> str:
    kind = "png" if image.startswith(b"\x89PNG") else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def short_path(item: str) -> str:
    """A page is for sending on, so it leaves out where the files lie."""
    return "/".join(path_parts(item)[-2:])


def _setting(value: Any, name: str) -> str:
    if name in ("tile", "stride") and isinstance(value, list):
        return " \N{MULTIPLICATION SIGN} ".join(map(str, value))
    return "" if value is None else str(value) if isinstance(value, float) else names.figure(value)


def _caption(row: Data, data: Data) -> str:
    """An item's Dice, and that of its worst classes with their volumes."""
    background = names.background(data)
    classes = {label: own for label, own in row.get("classes", {}).items() if label != background}
    worst = sorted(classes, key=lambda label: classes[label]["dice"])[:_MOST_IN_CAPTION]
    texts = [f"Dice {names.figure(row.get('mean_dice', row['f1']))}"]
    for label in worst:
        own = classes[label]
        if "true_ml" in own:
            texts.append(
                f"{label}: {own['dice']:.3f}, {own['predicted_ml']:,.2f} ml for a true {own['true_ml']:,.2f} ml"
            )
        elif len(data["labels"]) > 2 or data["task"] != "segment":
            texts.append(f"{label}: {own['dice']:.3f}")
    return " · ".join(texts) + (f" · showing {worst[0]}" if worst and data["task"] != "segment" else "")


def _colours(data: Data) -> dict[str, str]:
    """Those of the classes that occur. A picture of overlapping classes shows only one, in white."""
    if data["task"] != "segment":
        return {}
    shown = {entry["label"] for entry in data["per_class"] if entry.get("f1", True) is not None}
    pairs = zip(data["labels"], class_colours(len(data["labels"])).tolist(), strict=True)
    return {label: hex_colour(colour) for label, colour in pairs if label in shown}


def in_frame(page: str) -> str:
    """For a notebook, whose own styles must not mix with the page's."""
    style = "width: 100%; height: 720px; border: 0"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def render(template: str, data: Data, **values: Any) -> str:
    """A page of a report or a comparison."""
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "figure": names.figure,
        "interval": names.interval,
        "threshold": names.threshold,
        "named": lambda key: names.name_of(key, data),
        "caption": lambda row: _caption(row, data),
        "setting": _setting,
        "data_url": _data_url,
        "in_order": lambda panels: {name.capitalize(): panels[name] for name in _PANELS if name in panels},
        "short_path": short_path,
    }
    several = data["task"] == "segment" and len(data["labels"]) > 2
    return environment.get_template(template).render(
        data=data,
        segments=names.segments(data["task"]),
        planes=data["settings"].get("axes") == 3,
        colours=_colours(data),
        outcomes={name: hex_colour(colour) for name, colour in OUTCOMES.items() if several or name != "wrong class"},
        most_rows=_MOST_ROWS,
        most_classes=_MOST_CLASSES,
        **values,
    )


def _worst_first(data: Data) -> tuple[list[Data], list[str]]:
    """The items, and the columns to show."""
    rows = data["per_item"]
    if names.segments(data["task"]):
        keys = [*names.class_columns(data), "iou", "sensitivity", "specificity", "precision", "roc_auc"]
        shown = [key for key in keys if data["metrics"][key] is not None or key == keys[0]]
        return sorted(rows, key=lambda row: 2 if row[keys[0]] is None else row[keys[0]]), shown
    if data["task"] == "embed":
        return sorted((row for row in rows if row["rank"]), key=lambda row: -row["rank"]), ["truth", "rank"]
    ordered = sorted(rows, key=lambda row: (row["correct"], (row["score"] or 0) * (1 if row["correct"] else -1)))
    return ordered, ["truth", "label", "score", "correct"]


def render_page(data: Data, pictures: list[Thumbnail], unscored: list[Thumbnail], plots: dict[str, bytes]) -> str:
    classes, columns = names.shown_classes(data), names.class_columns(data)
    if len(classes) > _MOST_IN_ORDER:
        classes.sort(key=lambda entry: 2 if entry[columns[0]] is None else entry[columns[0]])
    rates = ["precision", "recall", "f1", "iou", "roc_auc", "average_precision"][: 2 if len(columns) > 2 else None]
    rows, item_columns = _worst_first(data)
    return render(
        "report.html",
        data,
        title="Cross-validation" if len(data["folds"]) > 1 else names.TITLES[data["task"]],
        binary=names.is_binary(data),
        background=names.background(data),
        extras=names.EXTRAS,
        headlines=names.headlines(data),
        metrics=names.shown_metrics(data),
        classes=classes,
        class_counts=["items", "missed", "spurious"] if "missed" in data["metrics"] else ["support"],
        class_columns=columns,
        class_rates=[key for key in rates if key not in columns and any(entry[key] is not None for entry in classes)],
        plots=plots,
        worst=[picture for picture in pictures if not picture.label],
        by_class={picture.label: picture for picture in pictures if picture.label},
        unscored=unscored,
        rows=rows,
        item_columns=item_columns,
    )
