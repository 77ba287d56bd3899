"""A report's plots, as PNG files."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from tileloom.client.report import verification_plots
from tileloom.wire.settings import UNKNOWN

Data = dict[str, Any]

_STYLE: Any = {
    "text.parse_math": False,  # Labels are users' text.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e8ec",
    "axes.axisbelow": True,
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_GUIDE: Any = {"color": "#9aa1ad", "linestyle": "--", "linewidth": 1}
_UNIT = (-0.01, 1.01)
_MOST_IN_MATRIX, _MOST_CONFUSED = 70, 30


def render(
    draw: Callable[[Any, Data], None], data: Data, size: tuple[float, float] = (4.4, 3.8), panels: int = 1
) -> bytes:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=size, dpi=130, layout="constrained")
        draw(figure.subplots(1, panels), data)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
    return buffer.getvalue()


def _short(label: str) -> str:
    return label if len(label) <= 24 else label[:23] + "…"


def _curves(axes: Axes, data: Data, x: str, y: str, area: str, corner: Any) -> None:
    """Each curve starts where its area does: at the origin, or at a precision of 1."""
    of_classes = {entry["label"]: entry for entry in data["per_class"]}
    lines, names = [], []
    for curve in data["curves"]:
        lines += axes.plot([0, *curve[x]], [0 if y == "recall" else 1, *curve[y]], linewidth=1.8)
        value = of_classes.get(curve["label"], curve).get(area)
        names.append(_short(curve["label"]) + ("" if value is None else f" (area {value:.4f})"))
    axes.legend(lines, names, loc=corner)
    axes.set(xlim=_UNIT, ylim=_UNIT)


def _roc(axes: Axes, data: Data) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE)
    _curves(axes, data, "fpr", "recall", "roc_auc", "lower right")
    axes.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")


def _precision_recall(axes: Axes, data: Data) -> None:
    _curves(axes, data, "recall", "precision", "pr_auc", "lower left")
    axes.set(title="Precision and recall", xlabel="Recall", ylabel="Precision")


def _calibration(axes: Axes, data: Data) -> None:
    bins = data["calibration"]
    axes.plot([0, 1], [0, 1], **_GUIDE)
    sizes = 15 + 250 * np.sqrt(np.divide(bins["count"], sum(bins["count"])))
    axes.scatter(bins["confidence"], bins["accuracy"], sizes, alpha=0.8, clip_on=False)
    axes.set(title="Calibration (larger dots hold more)", xlabel="Mean score", ylabel="Share that is right")
    axes.set(xlim=_UNIT, ylim=_UNIT)


def _confusion_view(data: Data) -> Data:
    """The matrix of the classes that occur. Of very many, it is that of the classes in the commonest mistakes."""
    entries = {entry["label"]: entry for entry in data["per_class"]}
    predicted = {pair["predicted"] for pair in data["confused"]}
    labels, title = [label for label, own in entries.items() if own["f1"] is not None or label in predicted], ""
    if len(labels) > _MOST_IN_MATRIX:
        mistaken = (pair[side] for pair in data["confused"] for side in ("truth", "predicted") if pair[side] in entries)
        title = f"The most confused of {len(labels):,} classes"
        labels = list(dict.fromkeys([*mistaken, *labels]))[:_MOST_CONFUSED]
    columns = [*labels, *({UNKNOWN} & predicted - {*labels})]
    if data["confusion"]:
        ids = {label: index for index, label in enumerate(data["labels"])}
        rows = (data["confusion"][ids[label]] for label in labels)
        counts = [[row[ids.get(label, -1)] for label in columns] for row in rows]
    else:
        cells = {(pair["truth"], pair["predicted"]): pair["count"] for pair in data["confused"]}
        cells |= {(label, label): entries[label]["tp"] for label in labels}
        counts = [[cells.get((label, other), 0) for other in columns] for label in labels]
    totals = [entries[label]["support"] for label in labels]
    return {
        "title": title,
        "rows": labels,
        "columns": columns,
        "counts": counts,
        "totals": totals,
        "task": data["task"],
    }


def _confusion(axes: Axes, view: Data) -> None:
    counts = np.array(view["counts"], float)
    shares = counts / np.maximum(view["totals"], 1)[:, None]
    # The root scale keeps a single mistake visible beside a full diagonal.
    image = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="nearest")
    axes.figure.colorbar(image, shrink=0.6, label="Share of the true class")
    # Counts of pixels are too long for a cell.
    cells, unit = (100 * shares, " (cells in % of the true class)") if view["task"] == "segment" else (counts, "")
    axes.set(title=view["title"], xlabel="Predicted" + unit, ylabel="Truth")
    axes.grid(linewidth=0.3, alpha=0.6)
    axes.grid(len(counts) > 20)
    axes.set_axisbelow(False)
    size = 9 if len(counts) <= 30 else 7
    axes.set_xticks(range(counts.shape[1]), list(map(_short, view["columns"])), rotation=90, fontsize=size)
    axes.set_yticks(range(len(counts)), list(map(_short, view["rows"])), fontsize=size)
    for row, column in np.argwhere(cells >= 0.5)[:600]:
        colour, text = "white" if shares[row, column] > 0.35 else "#1c2330", f"{cells[row, column]:.0f}"
        fitted = size - 1 if len(text) <= 2 or len(counts) <= 12 else (size - 1) * 2 / len(text)
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=fitted)


def _training(panels: list[Axes], data: Data) -> None:
    epochs = range(1, len(data["history"]) + 1)
    for axes, name in zip(panels, ("loss", "error", "precision", "recall"), strict=True):
        for side in ("training", "held_out"):
            values = [epoch[side][name] for epoch in data["history"]]
            axes.plot(epochs, np.array(values, float), ".-", markersize=3, label=side.replace("_", " "))
        axes.set(title=name.capitalize(), xlabel="Epoch")
        axes.locator_params(axis="x", integer=True)
    panels[0].legend()


def draw_plots(data: Data) -> dict[str, bytes]:
    """Every plot that the report has the figures for, by name."""
    plots: dict[str, bytes] = {}
    if data.get("curves"):
        plots |= {"roc": render(_roc, data), "precision_recall": render(_precision_recall, data)}
    if data.get("calibration"):
        plots["calibration"] = render(_calibration, data)
    if data.get("verification"):
        plots |= {
            name: render(draw, data)
            for name, draw in verification_plots.PLOTS.items()
            if name != "rank" or data["verification"]["rank_curve"]
        }
    if data.get("history"):
        plots["training"] = render(_training, data, (12, 3), panels=4)
    if data["count"] and (data["task"] == "classify" or (data["task"] == "segment" and len(data["labels"]) > 8)):
        view = _confusion_view(data)
        side = min(11, 3.5 + len(view["rows"]) / 6)
        plots["confusion"] = render(_confusion, view, (side + 1, side))
    return plots
