"""The figures of a table of items, with their intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tileloom.core.metrics.bootstrap import Resampler, percentile_interval
from tileloom.core.metrics.classes import Classes
from tileloom.core.metrics.confusion import occurs, support
from tileloom.core.metrics.proportions import class_intervals, mean_interval, widest, wilson_interval
from tileloom.core.metrics.table import Draws, ItemTable
from tileloom.core.types import Array

Interval = list[float] | None


@dataclass(frozen=True)
class Estimates:
    metrics: dict[str, Any]
    intervals: dict[str, Interval]
    per_class: list[dict[str, Any]]


def as_interval(bounds: Array) -> Interval:
    low, high = bounds.tolist()
    return [low, high] if low <= high else None


def estimate(table: ItemTable, classes: Classes, resampler: Resampler, areas: dict[str, Array]) -> Estimates:
    draws = table.draws(classes, resampler, areas)
    sets = occurs(draws.by_set).sum(axis=0)
    centred = {
        name: v if classes.binary or name in table.means else _centred(name, v) for name, v in draws.overall.items()
    }
    overall = {name: percentile_interval(values, resampler.count) for name, values in centred.items()}
    per_class = {name: percentile_interval(values, sets) for name, values in draws.per_class.items()}
    if not classes.segments:
        per_class |= class_intervals(draws.by_set, resampler.grouped)
        overall |= _shares_of_items(table, classes, draws, resampler, overall, per_class)
    if classes.binary:
        overall |= {name: per_class[name][:, 1] for name in per_class if name != "mcc"}
    overall["sensitivity"] = overall["recall"]
    return Estimates(
        {name: values[0] for name, values in draws.overall.items()},
        {name: as_interval(bounds) for name, bounds in overall.items()},
        _class_entries(table, classes, draws, per_class),
    )


def _centred(name: str, draws: Array) -> Array:
    """Small classes drop out of a resample, which shifts a mean over classes. Only the resamples' spread is wanted."""
    defined = draws[1:][~np.isnan(draws[1:])]
    shifted = draws + (draws[0] - np.median(defined) if len(defined) else 0)
    return np.asarray(np.clip(shifted, -1 if name == "mcc" else 0, np.inf if name in ("hd95", "assd") else 1))


def _shares_of_items(
    table: ItemTable,
    classes: Classes,
    draws: Draws,
    resampler: Resampler,
    resampled: dict[str, Array],
    per_class: dict[str, Array],
) -> dict[str, Array]:
    """Intervals that allow for the mistakes which a small class, or a perfect score, does not show."""
    totals, found = draws.by_set.sum(axis=0), {}
    counted = occurs(totals) & classes.counted[draws.ids]
    # A resample that lacks a class says nothing about a mean over them all, unless many resamples lack one.
    undefined = np.isnan(draws.per_class["recall"])
    complete = (undefined == undefined[0]).all(axis=1)
    for name in resampled:
        average, _, rate = name.rpartition("_")
        rate = "recall" if average == "balanced" else rate
        if average in ("", "macro", "weighted", "balanced") and rate in (
            "precision",
            "recall",
            "specificity",
            "f1",
            "iou",
        ):
            weights = counted * {"weighted": support(totals), "balanced": support(totals) > 0}.get(average, 1)
            combined = mean_interval(draws.overall[name][0], draws.per_class[rate][0], per_class[rate], weights)
            own = percentile_interval(np.where(complete, draws.overall[name], np.nan), resampler.count)
            found[name] = widest(own if complete.mean() > 0.9 else resampled[name], combined)
    right = {name: values for name, values in table.means.items() if values.dtype == bool}
    for name, values in ({"accuracy": np.asarray(table.hits.any(axis=1))} | right).items():
        found[name] = wilson_interval(resampler.by_set(values), resampler.by_set(table.sizes), resampler.grouped)
    return found


def _class_entries(table: ItemTable, classes: Classes, draws: Draws, bounds: dict[str, Array]) -> list[dict[str, Any]]:
    """An entry for every class. One that does not occur has no figures, so that it costs little."""
    counts = {"support": 0, "tp": 0, "fp": 0, "fn": 0, "tn": int(table.sizes.sum())}
    absent = dict.fromkeys(draws.per_class) | counts
    entries: list[dict[str, Any]] = [{"label": label, **absent, "intervals": {}} for label in classes.labels]
    totals = draws.by_set.sum(axis=0).astype(np.int64)
    for column, index in enumerate(draws.ids.tolist()):
        entry = entries[index]
        entry |= {name: float(values[0, column]) for name, values in draws.per_class.items()}
        entry |= zip(counts, [int(support(totals[column])), *totals[column].tolist()], strict=True)
        if classes.counted[index]:
            entry["intervals"] = {name: as_interval(values[:, column]) for name, values in bounds.items()}
    return entries
