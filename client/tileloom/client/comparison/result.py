"""`compare`, and what it returns."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from tileloom.client.comparison.differences import compare_reports
from tileloom.client.report.result import Report
from tileloom.client.report.tables import to_dataframe
from tileloom.core.outputs import check_replaceable, writing

if TYPE_CHECKING:
    import pandas

Data = dict[str, Any]


def _flat(scope: Data, **first: Any) -> list[Data]:
    return [
        first
        | {
            "metric": name,
            **{key: own[key] for key in ("a", "b", "difference")},
            "low": low,
            "high": high,
            "p": own["p"],
        }
        for name, own in scope["metrics"].items()
        for low, high in [own["interval"] or (None, None)]
    ]


_TABLES = {
    "metrics": lambda data: _flat(data),
    "classes": lambda data: [row for entry in data["per_class"] for row in _flat(entry, label=entry["label"])],
    "slices": lambda data: [
        row
        for column, entries in data["slices"].items()
        for entry in entries
        for row in _flat(entry, column=column, value=entry["value"])
    ],
    "items": lambda data: [entry | {"change": change} for change in ("broken", "fixed") for entry in data[change]],
}


@dataclass(frozen=True, repr=False)
class Comparison:
    data: Data
    """The content of comparison.json."""
    a: Report
    b: Report

    @property
    def metrics(self) -> dict[str, Data]:
        """For each metric: a, b, difference (B less A), interval and p."""
        return dict(self.data["metrics"])

    def save(self, folder: str | os.PathLike[str], force: bool = False) -> Path:
        """Write comparison.json and comparison.html. Returns the page's path."""
        from tileloom.client.comparison.page import render_comparison

        files = {
            Path(folder, "comparison.json"): json.dumps(self.data, allow_nan=False) + "\n",
            Path(folder, "comparison.html"): render_comparison(self.data, self.a, self.b),
        }
        check_replaceable(files, force)
        with writing(Path(folder)) as stage:
            for path, text in files.items():
                stage(path).write_text(text, encoding="utf-8", errors="replace")
        return Path(folder, "comparison.html")

    def to_dataframe(self, table: Literal["metrics", "classes", "slices", "items"] = "metrics") -> "pandas.DataFrame":
        """One of the comparison's tables. It needs pandas."""
        return to_dataframe(_TABLES, table, self.data)

    def _repr_html_(self) -> str:
        from tileloom.client.comparison.page import render_comparison
        from tileloom.client.report.page import in_frame

        return in_frame(render_comparison(self.data, self.a, self.b))

    def __repr__(self) -> str:
        fixed, broken = len(self.data["fixed"]), len(self.data["broken"])
        return f"Comparison({self.data['task']}, {self.data['count']} items, {fixed} fixed, {broken} broken)"


def compare(a: Report | str | os.PathLike[str], b: Report | str | os.PathLike[str], *, seed: int = 0) -> Comparison:
    """How B differs from A, for two reports of the same items, or their folders."""
    first, second = (side if isinstance(side, Report) else Report.load(side) for side in (a, b))
    return Comparison(compare_reports(first, second, seed), first, second)
