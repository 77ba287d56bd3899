"""A report's tables as flat rows, for per_item.csv and for DataFrames."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tileloom.wire.errors import InvalidSettings, listing

if TYPE_CHECKING:
    import pandas

Data = dict[str, Any]


def item_rows(data: Data) -> Iterator[Data]:
    """Every row has the same columns: the item's own, then its slices, then FIGURE_CLASS for each figure and class."""
    items = data["per_item"]
    own = [key for key in dict.fromkeys(key for row in items for key in row) if key not in ("slices", "classes")]
    present = {label: figures for row in items for label, figures in row.get("classes", {}).items()}
    names = dict.fromkeys(name for row in items for figures in row.get("classes", {}).values() for name in figures)
    cells = [(name, label) for name in names for label in data["labels"] if label in present]
    return (
        {key: row.get(key) for key in own}
        | {f"by_{key}" if key in own else key: value for key, value in row.get("slices", {}).items()}
        | {f"{name}_{label}": row["classes"].get(label, {}).get(name) for name, label in cells}
        for row in items
    )


def _with_bounds(figures: Data, intervals: Data) -> Data:
    flat = {name: value for name, value in figures.items() if name not in ("intervals", "best_f1")}
    for name, bounds in intervals.items():
        flat |= zip((f"{name}_low", f"{name}_high"), bounds or (None, None), strict=True)
    return flat


def class_rows(data: Data) -> list[Data]:
    return [_with_bounds(entry, entry.get("intervals", {})) for entry in data["per_class"]]


def slice_rows(data: Data) -> list[Data]:
    return [
        {"column": column, "value": entry["value"], "count": entry["count"]}
        | _with_bounds(entry["metrics"], entry["intervals"])
        for column, entries in data.get("slices", {}).items()
        for entry in entries
    ]


def metric_rows(data: Data) -> list[Data]:
    return [
        {"metric": name, "value": value, **dict(zip(("low", "high"), bounds or (None, None), strict=True))}
        for name, value in data["metrics"].items()
        for bounds in [data["intervals"].get(name)]
    ]


REPORT_TABLES: dict[str, Callable[[Data], Iterable[Data]]] = {
    "items": item_rows,
    "classes": class_rows,
    "slices": slice_rows,
    "metrics": metric_rows,
}


def to_dataframe(tables: Mapping[str, Callable[[Data], Iterable[Data]]], name: str, data: Data) -> "pandas.DataFrame":
    import pandas

    if name not in tables:
        raise InvalidSettings(f"there is no table {name!r}; choose one of {listing(tables)}")
    return pandas.DataFrame(list(tables[name](data)))
