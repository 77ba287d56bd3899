"""One report's part in a comparison: its figures, drawn again for any of its items."""

import io
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.client.report.names import is_binary, segments
from tileloom.client.report.result import Report
from tileloom.core.metrics.bootstrap import Resampler
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import occurs, ratio
from tileloom.core.metrics.curves import AREAS
from tileloom.core.metrics.table import ItemTable, item_mean
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import EvaluateSettings

Data = dict[str, Any]


@dataclass(frozen=True)
class Drawn:
    """Figures as arrays of draws. One that the report holds only as a total has draw 0 alone."""

    sets: int
    metrics: dict[str, Array]
    per_class: dict[int, dict[str, Array]]
    class_sets: dict[int, Array]
    """bool (sets,): those in which a class occurs."""


def _stored(figures: Data) -> dict[str, Array]:
    numbers = {name: value for name, value in figures.items() if isinstance(value, int | float | None)}
    return {name: np.array([value], float) for name, value in numbers.items()}


def _table_from_rows(data: Data) -> ItemTable | None:
    """For a report with no states: what its rows hold, which is decisions, or the counts of two classes."""
    rows, labels = data["per_item"], data["labels"]
    if segments(data["task"]) and is_binary(data):
        tn, fp, fn, tp = np.array([[row[key] for key in ("tn", "fp", "fn", "tp")] for row in rows]).T
        hits, predicted, actual = (np.column_stack(two) for two in ((tn, tp), (tn + fn, tp + fp), (tn + fp, tp + fn)))
        dice = ratio(2 * hits, predicted + actual)
        return ItemTable(tn + fp + fn + tp, hits, predicted, actual, class_means={"mean_dice": dice})
    # Repeated random splits test an item several times, and its row holds only the last.
    tests = sum(fold["count"] for fold in data.get("folds", ())) or len(rows)
    if data["task"] not in ("classify", "multilabel") or tests != len(rows):
        return None
    truth, chosen = (np.array([np.isin(labels, row[key]) for row in rows]) for key in ("truth", "label"))
    exact = (truth == chosen).all(axis=1)
    means = {"accuracy": exact, "exact_match": exact, "error_rate": (truth != chosen).mean(axis=1)}
    return ItemTable(
        np.ones(len(rows)), truth & chosen, chosen, truth, means=means if data["task"] == "multilabel" else {}
    )


class Side:
    def __init__(self, report: Report, order: list[int]) -> None:
        """`order` lists the report's items in the order that both sides share."""
        self.data = data = report.data
        self.rows = [data["per_item"][place] for place in order]
        ignore = data["settings"].get("ignore") or ""
        settings = EvaluateSettings(
            task=data["task"], labels=tuple(data["labels"]), ignore=(ignore, *ignore.split(","))
        )
        self._classes = Classes.of(settings)
        table, items = (
            self._read_states(report.states) if report.states else (_table_from_rows(data), np.arange(len(order)))
        )
        self._table: ItemTable | None = table
        self._items = np.argsort(order)[items]
        """The shared number of each row's item."""

    def _read_states(self, states: bytes) -> tuple[ItemTable, Array]:
        try:
            with np.load(io.BytesIO(states)) as archive:
                arrays = {name: archive[name] for name in archive.files if not name.startswith("pictures")}
            table, items = ItemTable.from_arrays(arrays), arrays["items"]
        except (ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InvalidInput(f"a report's items.npz is damaged ({error}); delete it, or score again") from None
        totals = [[entry[key] for entry in self.data["per_class"]] for key in ("tp", "support")]
        if items.max() + 1 != len(self.rows) or totals != [table.hits.sum(0).tolist(), table.actual.sum(0).tolist()]:
            raise InvalidInput(
                "a report's items.npz is from another run than its report.json; delete it, or score again"
            )
        return table, items

    def scope(self, column: str, value: str) -> Data:
        """The report's own figures for a slice, if it has them."""
        entries = self.data.get("slices", {}).get(column, ())
        return next((entry for entry in entries if entry["value"] == value), {"metrics": {}, "per_class": []})

    def draw(self, chosen: Array, groups: Array, scope: Data, seed: int) -> Drawn:
        """For the items that the bool `chosen` marks. `scope` has the report's own figures for those."""
        ids = {label: index for index, label in enumerate(self._classes.labels)}
        per_class = {ids[e["label"]]: _stored(e) for e in scope["per_class"] if e["f1"] is not None}
        metrics, class_sets = _stored(scope["metrics"]), {}
        rows = np.flatnonzero(chosen[self._items])
        resampler = Resampler(groups[self._items[rows]], seed)
        if self._table:
            areas = {name: np.full(len(ids), np.nan) for name in AREAS}
            for index, figures in per_class.items():
                for name in AREAS:
                    areas[name][index] = figures[name][0]
            draws = self._table.take(rows).draws(self._classes, resampler, areas)
            metrics |= draws.overall
            for column, index in enumerate(draws.ids.tolist()):
                if self._classes.counted[index]:
                    drawn = {name: values[:, column] for name, values in draws.per_class.items()}
                    per_class[index] = per_class.get(index, {}) | drawn
                    class_sets[index] = occurs(draws.by_set[:, column])
        elif self.data["task"] == "embed":
            ranks = np.array([row["rank"] for row in self.rows], float)[chosen]
            metrics |= {
                f"rank_{k}": item_mean(np.where(np.isnan(ranks), np.nan, ranks <= k), resampler) for k in (1, 5)
            }
        return Drawn(resampler.count, metrics, per_class, class_sets)

    def item_means(self, resampler: Resampler) -> dict[str, Array]:
        """The draws of `per_item_mean`, which any segmentation report's rows give."""
        names = self.data.get("per_item_mean") or ()
        return {name: item_mean(np.array([row[name] for row in self.rows], float), resampler) for name in names}
