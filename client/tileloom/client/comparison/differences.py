"""The content of comparison.json. docs/comparing.md describes its fields."""

from typing import Any

import numpy as np

from tileloom.client.comparison.matching import check_truth, match_classes, match_items, shared_groups
from tileloom.client.comparison.sides import Drawn, Side
from tileloom.client.report.names import LOWER_IS_BETTER, is_binary, segments
from tileloom.client.report.result import Report
from tileloom.core.metrics.bootstrap import Resampler, number_groups
from tileloom.core.metrics.paired import paired_difference
from tileloom.core.metrics.proportions import unseen_share
from tileloom.core.metrics.report import MAIN_METRICS, plain
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput

Data = dict[str, Any]

LEAST_CHANGE = 0.01
"""A segmented item counts as fixed or broken if its Dice moved by so much."""
_NOT_FIGURES = {"support", "tp", "fp", "fn", "tn", "items", "best_f1", "eer_threshold"}
_NOT_SHARES = ("log_loss", "cross_entropy")
_SHARES_OF_ALL = ("accuracy", "top_k_accuracy", "exact_match", "error_rate", "rank_1", "rank_5")
_DEPENDS_ON = {
    "top_k": ("top_k_accuracy",),
    "tolerance": ("surface_dice",),
    "distance_unit": ("hd95", "assd", "surface_dice"),
}


def gain(name: str, entry: Data | None) -> float:
    """A difference, with the sign that makes more better; 0 if it is undefined."""
    difference = (entry or {}).get("difference") or 0
    return -difference if name in LOWER_IS_BETTER else difference


def _unlike(a: Data, b: Data) -> tuple[set[str], list[str]]:
    """The figures that do not mean the same in both reports, and notes that say so."""
    left_out, notes = set(_NOT_FIGURES), []
    for setting, names in _DEPENDS_ON.items():
        first, second = (side["settings"].get(setting) for side in (a, b))
        if None not in (first, second) and first != second:
            left_out.update(names)
            notes.append(f"The reports differ in {setting} ({first} and {second}), so {', '.join(names)} is left out.")
    if ("format" in a) != ("format" in b) and segments(a["task"]) and not is_binary(a):
        left_out.update(("precision", "recall", "sensitivity", "specificity", "f1", "iou"))
        notes.append("Version 0.1 averaged over classes in another way, so only each class's own rates are compared.")
    return left_out, notes


def _differences(a: dict[str, Array], b: dict[str, Array], sets: int, left_out: set[str]) -> Data:
    return {name: paired_difference(a[name], b[name], sets) for name in a if name in b and name not in left_out}


def _allow_for_unseen(name: str, entry: Data, trials: int) -> None:
    """Resampling cannot see a changed answer that did not happen, and would give the interval no width."""
    if entry["interval"] and entry["interval"][0] == entry["interval"][1] and name not in _NOT_SHARES:
        reach = unseen_share(trials)
        entry["interval"] = np.clip([entry["difference"] - reach, entry["difference"] + reach], -1, 1).tolist()


def _widen_unchanged(scope: Data, groups: int) -> None:
    """For figures of whole items. A mean over classes is given as many trials for each as the smallest class has."""
    supports = [own["support"] for own in scope["per_class"] if own["support"]]
    for_means = min(supports, default=groups) * (len(supports) if len(supports) > 2 else 1)
    for name, entry in scope["metrics"].items():
        _allow_for_unseen(name, entry, groups if name in _SHARES_OF_ALL else min(groups, for_means))
    for own in scope["per_class"]:
        for name, entry in own["metrics"].items():
            _allow_for_unseen(name, entry, min(groups, own["support"] or groups))


def _classes(a: Drawn, b: Drawn, data: Data, partners: list[int | None], left_out: set[str]) -> list[Data]:
    """Those that both sides have figures for, the one that lost most first."""
    entries = []
    for index, figures in a.per_class.items():
        if (other := partners[index]) in b.per_class and other is not None:
            sets = np.count_nonzero(a.class_sets.get(index, False) | b.class_sets.get(other, False))
            found = _differences(figures, b.per_class[other], int(sets), left_out)
            support = figures.get("support", b.per_class[other].get("support", [1]))[0]
            entries.append({"label": data["labels"][index], "support": int(support), "metrics": plain(found)})
    name = class_metric(data["task"], entries)
    return sorted(entries, key=lambda entry: gain(name, entry["metrics"].get(name)))


def class_metric(task: str, entries: list[Data]) -> str:
    """What classes are ranked by."""
    return "mean_dice" if entries and "mean_dice" in entries[0]["metrics"] else "recall" if task == "classify" else "f1"


def _changes(task: str, pairs: list[tuple[Data, Data]]) -> tuple[list[Data], list[Data]]:
    """The items that were fixed, and those that were broken; of each, the largest change first."""
    key = "mean_dice" if all("mean_dice" in row for row in pairs[0]) else "f1"

    def quality(row: Data) -> float:
        if segments(task):  # Dice is undefined where both masks are empty, which is a right answer.
            return 1 if row[key] is None else float(row[key])
        return float(row["rank"] == 1 if task == "embed" else row["correct"])

    changed = []
    for first, second in pairs:
        if abs(change := quality(second) - quality(first)) >= LEAST_CHANGE:
            shown = key if segments(task) else "rank" if task == "embed" else "label"
            entry = {"item": second["item"], "item_in_a": first["item"], "a": first[shown], "b": second[shown]}
            entry |= {"truth": first["truth"]} if "truth" in first else {"difference": change}
            changed.append((change, (first if change > 0 else second).get("score") or 0, entry))
    changed.sort(key=lambda own: (-abs(own[0]), -own[1]))
    return [entry for change, _, entry in changed if change > 0], [entry for change, _, entry in changed if change < 0]


def compare_reports(a: Report, b: Report, seed: int) -> Data:
    partners = match_classes(a.data, b.data)
    order = match_items(*([row["item"] for row in side.data["per_item"]] for side in (a, b)))
    if not order:
        raise InvalidInput("neither report has a scored item")
    first, second = Side(a, list(range(len(order)))), Side(b, order)
    pairs = list(zip(first.rows, second.rows, strict=True))
    check_truth(a.data, b.data, pairs)
    names, task = shared_groups(pairs), a.data["task"]
    groups, (left_out, notes) = number_groups(names), _unlike(a.data, b.data)
    for_classes = left_out - {"precision", "recall", "specificity", "f1", "iou"}

    def compare(chosen: Array, scopes: tuple[Data, Data]) -> Data:
        one, other = (
            side.draw(chosen, groups, scope, seed) for side, scope in zip((first, second), scopes, strict=True)
        )
        metrics = plain(_differences(one.metrics, other.metrics, one.sets, left_out))
        per_class = _classes(one, other, a.data, partners, for_classes)
        scope = {"count": int(chosen.sum()), "metrics": metrics, "per_class": per_class}
        if not segments(task):
            _widen_unchanged(scope, len(np.unique(groups[chosen])))
        return scope

    whole = compare(np.ones(len(pairs), bool), (a.data, b.data))
    main = MAIN_METRICS[task] if MAIN_METRICS[task] in whole["metrics"] else "f1"
    slices, values = {}, [row.get("slices", {}) | other.get("slices", {}) for row, other in pairs]
    for column in values[0]:
        cells = np.array([own[column] for own in values])
        entries = [
            {"value": value, **compare(cells == value, (first.scope(column, value), second.scope(column, value)))}
            for value in np.unique(cells).tolist()
        ]
        slices[column] = sorted(entries, key=lambda entry: gain(main, entry["metrics"].get(main)))
    resampler = Resampler(groups, seed)
    means = _differences(first.item_means(resampler), second.item_means(resampler), resampler.count, left_out)
    fixed, broken = _changes(task, pairs)
    return {
        "task": task,
        "labels": a.data["labels"],
        "a": {"source": a.source} | {key: a.data[key] for key in ("model", "settings", "failed")},
        "b": {"source": b.source} | {key: b.data[key] for key in ("model", "settings", "failed")},
        "groups": len(set(groups.tolist())) if any(names) else None,
        **whole,
        "per_item_mean": plain(means),
        "slices": slices,
        "fixed": fixed,
        "broken": broken,
        "settings": b.data["settings"] | a.data["settings"] | {"seed": seed},
        "notes": notes,
    }
