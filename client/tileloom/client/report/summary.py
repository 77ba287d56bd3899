"""A report as text for a terminal: lines, and tables as lists of rows."""

from collections.abc import Iterator
from typing import Any

from tileloom.client.report import names
from tileloom.wire.errors import listing

Data = dict[str, Any]
Block = str | list[list[str]]

_MOST_ROWS = 20


def _with_interval(scope: Data, figures: Data, key: str) -> str:
    bounds = names.interval(scope, key)
    return names.figure(figures[key]) + (f" ({bounds})" if bounds else "")


def _limited(header: list[str], rows: list[list[str]], what: str) -> Iterator[Block]:
    yield ""
    yield [header, *rows[:_MOST_ROWS]]
    if len(rows) > _MOST_ROWS:
        yield f"These are the worst {_MOST_ROWS} of {len(rows):,} {what}; --out and --json give them all."


def _classes(data: Data) -> Iterator[Block]:
    keys, entries = names.class_columns(data), names.shown_classes(data)
    counts = ["support"]
    if names.segments(data["task"]):
        background = names.background(data)
        counts, entries = ["items", "missed"], [entry for entry in entries if entry["label"] != background]
    if len(entries) > _MOST_ROWS:
        entries.sort(key=lambda entry: entry[keys[0]] or 0)
    rows = [
        [
            entry["label"],
            *(names.figure(entry[key]) for key in counts),
            *(_with_interval(entry, entry, k) for k in keys),
        ]
        for entry in entries
    ]
    header = ["Class", "Count", *["Missed"][: len(counts) - 1], *(names.name_of(key, data) for key in keys)]
    yield from _limited(header, rows, "classes") if rows else ()


def summarize(data: Data) -> Iterator[Block]:
    groups = f" in {data['groups']:,} groups" if data["groups"] else ""
    yield f"{data['count']:,} scored{groups}, {len(data['failed']):,} failed, in {data['seconds']:.1f} s"
    if not data["count"]:
        return
    if data["labels"]:
        positive = f" (positive: {data['labels'][1]})" if names.is_binary(data) else ""
        ignored = f" (ignored: {data['settings']['ignore']})" if data["settings"]["ignore"] else ""
        yield f"{'Identities' if data['task'] == 'embed' else 'Classes'}: {listing(data['labels'])}{positive}{ignored}"
    if names.segments(data["task"]) and names.background(data) and not names.is_binary(data):
        own = listing(names.name_of(key, data) for key in names.class_columns(data))
        yield f"The class {names.background(data)!r} is left out of {own}. The other means include it."
    rows = [
        [names.name_of(key, data), names.figure(data["metrics"][key]), names.interval(data, key)]
        for key in names.shown_metrics(data)
    ]
    yield [["", "Value", "95% interval"], *rows]
    yield from _classes(data)
    keys = names.headlines(data)[:2]
    for column, entries in data["slices"].items():
        rows = [
            [
                own["value"] or "(blank)",
                f"{own['count']:,}",
                *(_with_interval(own, own["metrics"], key) for key in keys),
            ]
            for own in entries
        ]
        yield from _limited([column, "Count", *(names.name_of(key, data) for key in keys)], rows, "slices")
    if points := data["operating_points"]:
        rates = ("precision", "recall", "specificity")
        rows = [[p["label"], p["target"], names.threshold(p), *(names.figure(p[key]) for key in rates)] for p in points]
        yield ""
        yield [["Class", "Target", "Threshold", *map(str.capitalize, rates)], *rows]
    if len(data["folds"]) > 1:
        mean, std = (names.figure(row["accuracy"]) for row in data["fold_spread"][:2])
        yield f"Accuracy over {len(data['folds'])} folds: mean {mean}, standard deviation {std}"
