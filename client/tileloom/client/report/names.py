"""Which figures a report has, what they are called, and how they are written."""

from collections.abc import Sequence
from typing import Any

Data = dict[str, Any]

NAMES = {
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "f1": "F1",
    "iou": "IoU",
    "mcc": "MCC",
    "macro_f1": "Macro F1",
    "macro_iou": "Mean IoU",
    "weighted_f1": "Weighted F1",
    "mean_dice": "Mean Dice",
    "hd95": "HD95",
    "assd": "ASSD",
    "cldice": "clDice",
    "cross_entropy": "Cross-entropy",
    "eer": "Equal error rate",
    "eer_threshold": "Threshold at equal error",
    "frr_at_far_0.01": "FRR at FAR 1%",
    "frr_at_far_0.001": "FRR at FAR 0.1%",
    "rank_1": "Rank-1 rate",
    "rank_5": "Rank-5 rate",
    "tta": "TTA",
    "support": "Count",
    "label": "Predicted",
    "true_ml": "True volume (ml)",
    "predicted_ml": "Predicted volume (ml)",
}
TITLES = {
    "segment": "Segmentation",
    "segment-multilabel": "Multi-label segmentation",
    "classify": "Classification",
    "multilabel": "Multi-label",
    "embed": "Verification",
}
EXTRAS = ("hd95", "assd", "surface_dice", "cldice")
WITHOUT_INTERVALS = ("calibration_error", "missed", "spurious", "support", "items")
LOWER_IS_BETTER = (
    *("hd95", "assd", "missed", "spurious", "log_loss", "cross_entropy", "error_rate", "calibration_error"),
    *("eer", "frr_at_far_0.01", "frr_at_far_0.001"),
)
VERIFICATION = ("eer", "eer_threshold", "frr_at_far_0.01", "frr_at_far_0.001", "rank_1", "rank_5")

_HEADLINES = {
    "segment": ("mean_dice", *EXTRAS, "f1", "iou", "roc_auc", "pr_auc", "sensitivity", "specificity", "precision"),
    "classify": ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc", "log_loss", "calibration_error"),
    "multilabel": ("error_rate", "exact_match", "macro_f1", "precision", "recall", "cross_entropy"),
    "embed": ("eer", "frr_at_far_0.01", "frr_at_far_0.001", "rank_1", "rank_5", "roc_auc"),
}
_RATES = ("precision", "recall", "specificity", "f1", "iou", "mcc", "roc_auc", "pr_auc", "average_precision")
_AVERAGES = tuple(f"{kind}_{name}" for kind in ("macro", "weighted") for name in ("precision", "recall", "f1"))
_OF_MASKS = ("mean_dice", "missed", "spurious")
_OWN_METRICS = {
    "segment": (*_OF_MASKS, "accuracy"),
    "segment-multilabel": _OF_MASKS,
    "classify": (*_AVERAGES, "accuracy", "balanced_accuracy", "top_k_accuracy", "log_loss", "calibration_error"),
    "multilabel": (*_AVERAGES, "accuracy", "exact_match", "error_rate", "cross_entropy", "calibration_error"),
}


def segments(task: str) -> bool:
    return task.startswith("segment")


def is_binary(data: Data) -> bool:
    return len(data["labels"]) == 2 and data["task"] in ("segment", "classify")


def background(data: Data) -> str | None:
    """The class that means over the foreground leave out, unless it is ignored or absent anyway."""
    named = (label for label in data["labels"] if label.lower() == "background")
    found = next(named, data["labels"][0] if data["task"] == "segment" else None)
    return next((own["label"] for own in shown_classes(data) if own["label"] == found), None)


def metric_keys(task: str, extras: Sequence[str], crossval: bool) -> list[str]:
    """The keys that a report's `metrics` will have."""
    if task == "embed":
        return [*VERIFICATION, "roc_auc"]
    fitted = () if not crossval else VERIFICATION if task == "classify" else ("eer",)
    return [*_RATES, "sensitivity", "macro_iou", *_OWN_METRICS[task], *extras, *fitted]


def class_keys(task: str, extras: Sequence[str]) -> list[str]:
    """The figures of each entry of `per_class`."""
    return [] if task == "embed" else [*_RATES, "support", *((*_OF_MASKS, "items", *extras) if segments(task) else ())]


def name_of(key: str, data: Data) -> str:
    settings = data["settings"]
    unit = (settings.get("distance_unit") or "pixels").replace("um", "µm").replace("pixels", "px")
    if key == "top_k_accuracy":
        return f"Top-{settings['top_k']} accuracy"
    if key == "f1" and segments(data["task"]):
        return "F1 (pooled Dice)"
    if key in ("hd95", "assd"):
        return f"{NAMES[key]} ({unit})"
    if key == "surface_dice":
        return f"Surface Dice at {settings['tolerance']:g} {unit}"
    return NAMES.get(key, key.replace("_", " ").capitalize())


def figure(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, list | tuple):
        return ", ".join(map(figure, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def interval(scope: Data, key: str) -> str:
    """Of a report, a slice or a class."""
    bounds = scope.get("intervals", {}).get(key)
    return f"{bounds[0]:.4f} to {bounds[1]:.4f}" if bounds else ""


def headlines(data: Data) -> list[str]:
    """The six figures that matter most, of those that are defined."""
    keys = [key for key in _HEADLINES["segment" if segments(data["task"]) else data["task"]] if key in data["metrics"]]
    return ([key for key in keys if data["metrics"][key] is not None] or keys)[:6]


def shown_metrics(data: Data) -> list[str]:
    """The headline figures first, without those that repeat another under a second name."""
    repeats = {"recall"} if segments(data["task"]) else {"sensitivity"}
    repeats |= {"macro_iou"} if not is_binary(data) or not segments(data["task"]) else set()
    if data["task"] == "multilabel":
        repeats |= {"accuracy", "macro_precision", "macro_recall", "f1"}
    elif data["task"] == "classify" and len(data["labels"]) > 2:
        repeats |= {"precision", "recall", "f1"}
    if data.get("folds"):
        repeats |= {"rank_1", "rank_5", *(["eer"] if data["task"] == "multilabel" else [])}
    if data["settings"].get("top_k", 0) >= len(data["labels"]):
        repeats.add("top_k_accuracy")
    return [key for key in dict.fromkeys([*headlines(data), *data["metrics"]]) if key not in repeats]


def shown_classes(scope: Data) -> list[Data]:
    """The classes that occur, and are not ignored."""
    return [entry for entry in scope["per_class"] if entry["f1"] is not None]


def class_columns(data: Data) -> list[str]:
    """The figures that are shown for each class with their intervals."""
    if not segments(data["task"]):
        return ["recall", "precision"]
    return [key for key in ("mean_dice", *EXTRAS) if key in data["metrics"]] or ["f1"]


def threshold(point: Data) -> str:
    """With every digit that float32 has, so that typing it in gives the same figures."""
    return "out of reach" if point["threshold"] is None else f"{point['threshold']:.9g}"
