"""Gates: conditions on a report's figures, such as `recall[cat][site=A].low>=0.9`."""

import difflib
import operator
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tileloom.wire.errors import InvalidSettings, listing

Data = dict[str, Any]

_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}
_GATE = re.compile(
    r"\s*(?P<metric>[\w.-]+?)(?:\.(?P<early>low|high))?(?:\[(?P<selectors>.+)\])?(?:\.(?P<late>low|high))?"
    r"\s*(?P<comparison>>=|<=|>|<)\s*(?P<limit>[-+]?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)\s*",
    re.IGNORECASE,
)
_ALIASES = {
    "auroc": "roc_auc",
    "auc": "roc_auc",
    "auprc": "pr_auc",
    "ap": "average_precision",
    "map": "average_precision",
    "jaccard": "iou",
    "miou": "macro_iou",
    "mean_iou": "macro_iou",
    "nsd": "surface_dice",
    "ece": "calibration_error",
    "top1": "accuracy",
    "ppv": "precision",
    "tpr": "recall",
    "sensitivity": "recall",
}
EVERY = "*"


@dataclass(frozen=True)
class Offer:
    """What a report will hold, as far as that is known before its run."""

    metrics: Collection[str]
    class_metrics: Collection[str]
    bounded: Collection[str]
    """The metrics that have intervals."""
    labels: Sequence[str]
    slices: Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Gate:
    text: str
    metric: str
    label: str | None
    slice: tuple[str, str] | None
    bound: str | None
    comparison: str
    limit: float

    def misses(self, data: Data, verb: str = "is") -> list[str]:
        """Each figure that fails. An undefined one does, and so does a gate that finds no figure."""
        found = list(self._figures(data)) or [(self.metric, None)]
        return [
            f"{self.text}, as {name} {'is undefined' if value is None else f'{verb} {value:.6g}'}"
            for name, value in found
            if value is None or not _COMPARISONS[self.comparison](value, self.limit)
        ]

    def _figures(self, data: Data) -> Iterator[tuple[str, float | None]]:
        scopes = {"": data}
        if self.slice:
            column, wanted = self.slice
            entries = data["slices"].get(column, ())
            scopes = {f"[{column}={own['value']}]": own for own in entries if wanted in (EVERY, own["value"])}
        for where, scope in scopes.items():
            sources = {"": (scope["metrics"], scope["intervals"])}
            if self.label is not None:
                chosen = (
                    e for e in scope["per_class"] if e["label"] == self.label or (self.label == EVERY and e["support"])
                )
                sources = {f"[{entry['label']}]": (entry, entry["intervals"]) for entry in chosen}
            for which, (figures, intervals) in sources.items():
                if self.bound:
                    bounds = intervals.get(self.metric) or (None, None)
                    yield f"{self.metric}{which}{where}.{self.bound}", bounds[self.bound == "high"]
                else:
                    yield f"{self.metric}{which}{where}", figures.get(self.metric)


def check_syntax(text: str) -> re.Match[str]:
    match = _GATE.fullmatch(text)
    if not match or (match["early"] and match["late"]):
        raise InvalidSettings(
            "a gate is a metric, a comparison and a number, in quotes: 'f1>=0.8', 'recall[cat].low>=0.9' or "
            f"'f1[site=A]>=0.8'; got {text!r}"
        )
    return match


def parse_gate(text: str, offer: Offer) -> Gate:
    """Refuses a gate that names what the report will not hold."""
    match, label, chosen = check_syntax(text), None, None
    for selector in match["selectors"].split("][") if match["selectors"] else ():
        column, equals, value = map(str.strip, selector.partition("="))
        if label is None and (selector.strip() in offer.labels or selector == EVERY):
            label = selector.strip()
        elif chosen is None and equals:
            if column not in offer.slices:
                raise InvalidSettings(
                    f"the gate {text!r} names the column {column!r}; report by it, with --by {column}"
                )
            _check_known(text, column, value, [*offer.slices[column], EVERY])
            chosen = column, value
        else:
            _check_known(text, "class", selector, offer.labels)
            raise InvalidSettings(f"the gate {text!r} names two classes; give each a gate of its own")
    known = offer.metrics if label is None else offer.class_metrics
    name = match["metric"].lower().replace("-", "_")
    metric = _ALIASES.get(name, name)
    if metric == "dice":
        metric = "mean_dice" if "mean_dice" in known else "f1"
    if metric in ("hd95", "assd", "surface_dice", "cldice") and metric not in known and "mean_dice" in known:
        raise InvalidSettings(f"the gate {text!r} needs {metric} in the report; ask for it with --metrics {metric}")
    _check_known(text, "metric" if label is None else "metric for a class", metric, known)
    bound = (match["early"] or match["late"] or "").lower() or None
    if bound and metric not in offer.bounded:
        raise InvalidSettings(f"the gate {text!r} names a bound, but {metric} has no interval")
    return Gate(text, metric, label, chosen, bound, match["comparison"], float(match["limit"]))


def _check_known(text: str, what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        close = "".join(f"did you mean {other}? " for other in difflib.get_close_matches(name, list(known), 1))
        raise InvalidSettings(
            f"the gate {text!r} names no {what} of this report; {close}it has {listing(known, 40) or 'none'}"
        )
