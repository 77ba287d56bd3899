"""A comparison as rows of text, for the terminal and the page, and in the form that gates read."""

from collections.abc import Iterator
from typing import Any

from tileloom.client.comparison.differences import class_metric, gain
from tileloom.client.report import names
from tileloom.client.report.gates import Offer
from tileloom.client.report.page import short_path
from tileloom.client.report.summary import Block
from tileloom.core.metrics.report import MAIN_METRICS
from tileloom.wire.errors import listing

Data = dict[str, Any]
Table = list[tuple[str, Data, str]]
"""For each row: its heading, a difference, and the metric that this is of."""

HEADINGS = ["A", "B", "B - A", "95% interval", "p", ""]
_LEVEL = 0.05
_MOST_ROWS = 10


def _signed(value: float | None) -> str:
    return "undefined" if value is None else f"{value:+z.4f}"


def verdict(name: str, entry: Data) -> str:
    return "" if entry["p"] is None or entry["p"] >= _LEVEL else "better" if gain(name, entry) > 0 else "worse"


def cells(entry: Data, name: str) -> list[str]:
    if name in ("missed", "spurious"):
        return [f"{entry['a']:,.0f}", f"{entry['b']:,.0f}", f"{entry['difference']:+,.0f}", "", "", ""]
    interval = " to ".join(map(_signed, entry["interval"] or ()))
    p = "" if entry["p"] is None else "<0.001" if entry["p"] < 0.001 else f"{entry['p']:.3f}"
    return [
        names.figure(entry["a"]),
        names.figure(entry["b"]),
        _signed(entry["difference"]),
        interval,
        p,
        verdict(name, entry),
    ]


def tables(data: Data) -> dict[str, Table]:
    """By title. Classes and slices come with the largest loss first."""
    defined = {name: entry["difference"] for name, entry in data["metrics"].items() if entry["difference"] is not None}
    shown = names.shown_metrics(data | {"metrics": defined})
    found = {"Metric": [(names.name_of(name, data), data["metrics"][name], name) for name in shown]}
    if "mean_dice" not in defined and data["per_item_mean"]:
        means = data["per_item_mean"]
        found["Mean by item"] = [(names.name_of(name, data), means[name], name) for name in shown if name in means]
    metric = class_metric(data["task"], data["per_class"])
    found[f"{names.name_of(metric, data)} by class"] = [
        (entry["label"], entry["metrics"][metric], metric) for entry in data["per_class"]
    ]
    main = next(name for name in (MAIN_METRICS[data["task"]], *data["metrics"]) if name in data["metrics"])
    for column, entries in data["slices"].items():
        found[f"{names.name_of(main, data)} by {column}"] = [
            (f"{own['value'] or '(blank)'} ({own['count']:,})", own["metrics"][main], main)
            for own in entries
            if main in own["metrics"]
        ]
    return {title: rows for title, rows in found.items() if rows}


def sides(data: Data) -> str:
    """What A and B are, as far as that is known."""
    known = {
        side: dict.fromkeys(filter(None, (data[side]["source"], data[side]["model"].get("name")))) for side in "ab"
    }
    return "; ".join(f"{side.upper()}: {', '.join(found)}" for side, found in known.items() if found)


def summarize(data: Data) -> Iterator[Block]:
    yield from filter(None, [sides(data)])
    groups = f" in {data['groups']:,} groups" if data["groups"] else ""
    yield f"{data['count']:,} items{groups}: {len(data['fixed']):,} fixed and {len(data['broken']):,} broken by B"
    yield f"Classes: {listing(data['labels'])}"
    for title, rows in tables(data).items():
        moved = (
            rows
            if title in ("Metric", "Mean by item") or len(rows) <= _MOST_ROWS
            else [r for r in rows if r[1]["difference"]][:_MOST_ROWS]
        )
        yield ""
        yield [[title, *HEADINGS], *([heading, *cells(entry, name)] for heading, entry, name in moved)]
        if len(moved) < len(rows):
            yield f"{len(rows) - len(moved):,} more lost less, or did not move; --out and --json give them all."
    if data["broken"]:
        yield ""
        yield f"Broken: {listing((short_path(entry['item']) for entry in data['broken']), 5)}"


def as_figures(scope: Data) -> Data:
    """The differences in a report's layout, so that gates apply to them."""

    def split(entries: Data) -> tuple[Data, Data]:
        return {name: own["difference"] for name, own in entries.items()}, {
            n: own["interval"] for n, own in entries.items()
        }

    metrics, intervals = split(scope["metrics"])
    per_class = [
        entry | own | {"intervals": bounds} for entry in scope["per_class"] for own, bounds in [split(entry["metrics"])]
    ]
    slices = {column: list(map(as_figures, entries)) for column, entries in scope.get("slices", {}).items()}
    return scope | {"metrics": metrics, "intervals": intervals, "per_class": per_class, "slices": slices}


def offer(data: Data) -> Offer:
    for_classes = {name for entry in data["per_class"] for name in entry["metrics"]}
    slices = {column: [entry["value"] for entry in entries] for column, entries in data["slices"].items()}
    return Offer(data["metrics"], for_classes, data["metrics"], data["labels"], slices)
