"""Pairing the items of two reports, and refusing reports that cannot be compared."""

import re
from collections.abc import Sequence
from typing import Any

from tileloom.client.datasets.rows import path_parts
from tileloom.client.report.names import is_binary, segments
from tileloom.wire.errors import InvalidInput, listing

Data = dict[str, Any]

_ENDING = re.compile(r"(_0000(?=\.))?(\.(nii\.gz|ome\.tiff?|[A-Za-z]\w{1,4}))?$")
"""An extension, and the number of nnU-Net's first channel, which a mask's name does not have."""


def _stems(names: Sequence[str]) -> list[tuple[str, ...]]:
    return [tuple(path_parts(_ENDING.sub("", name, count=1))) for name in names]


def match_items(a: Sequence[str], b: Sequence[str]) -> list[int]:
    """For each of A's items, its place among B's.

    Two models' masks lie in different folders, so names are matched by the shortest ending that tells them apart.
    """
    if list(a) == list(b):
        return list(range(len(a)))
    sides = _stems(a), _stems(b)
    endings = ([[parts[-depth:] for parts in side] for side in sides] for depth in range(1, 64))
    distinct = next((keys for keys in endings if all(len(set(side)) == len(side) for side in keys)), None)
    first, second = distinct or ([(name,) for name in a], [(name,) for name in b])
    places = {key: place for place, key in enumerate(second)}
    if len(places) < len(second) or len(set(first)) < len(first):
        raise InvalidInput("a report names some item twice, so the items cannot be paired")
    only = {"A": [name for name, key in zip(a, first, strict=True) if key not in places]}
    only["B"] = [b[places[key]] for key in sorted(places.keys() - set(first))]
    if only["A"] or only["B"]:
        found = "; ".join(f"only {side} scored {listing(names, 4)}" for side, names in only.items() if names)
        raise InvalidInput(f"the reports are of different items: {found}. Score both models on the same ones")
    return [places[key] for key in first]


def match_classes(a: Data, b: Data) -> list[int | None]:
    """For each of A's classes, its id in B: the same id in a mask, and else that of the same name."""
    if a["task"] != b["task"]:
        raise InvalidInput(f"the reports are of different tasks, {a['task']} and {b['task']}")
    ids = {label: index for index, label in enumerate(b["labels"])}
    by_name = [ids.get(label) for label in a["labels"]]
    reordered = any(other not in (None, index) for index, other in enumerate(by_name))
    if segments(a["task"]) and len(a["labels"]) == len(ids) and not reordered:
        return list(range(len(ids)))
    if segments(a["task"]) or ((is_binary(a) or is_binary(b)) and a["labels"] != b["labels"]):
        raise InvalidInput(
            f"the reports have different classes, or another order: {listing(a['labels'])} against "
            f"{listing(b['labels'])}. Their figures would not mean the same"
        )
    return by_name


def _truth(row: Data) -> Data:
    """What a row shows of its item's truth."""
    shown = {key: row[key] for key in ("pixels", "truth_checksum", "truth") if row.get(key) is not None}
    if isinstance(shown.get("truth"), list):
        shown["truth"] = sorted(shown["truth"])
    return shown | ({"positives": row["tp"] + row["fn"]} if "tp" in row else {})


def check_truth(a: Data, b: Data, pairs: Sequence[tuple[Data, Data]]) -> None:
    differing = []
    for first, second in pairs:
        one, other = _truth(first), _truth(second)
        if any(one[key] != other[key] for key in one.keys() & other.keys()):
            differing.append(first["item"])
    totals = [[entry["support"] for entry in side["per_class"]] for side in (a, b)]
    if differing or (segments(a["task"]) and totals[0] != totals[1]):
        where = f" for {listing(differing, 4)}" if differing else ""
        raise InvalidInput(
            f"the reports have different truth{where}; score both against the same truth, region and --ignore"
        )
    if a["settings"].get("pairs", "all") != b["settings"].get("pairs", "all"):
        raise InvalidInput("the reports compare different pairs of images")


def shared_groups(pairs: Sequence[tuple[Data, Data]]) -> list[str]:
    """Each item's group, from whichever report has them."""
    for first, second in pairs:
        if "group" in first and "group" in second and first["group"] != second["group"]:
            raise InvalidInput(
                f"the reports put {first['item']} in different groups, {first['group']} and {second['group']}"
            )
    return [first.get("group") or second.get("group", "") for first, second in pairs]
