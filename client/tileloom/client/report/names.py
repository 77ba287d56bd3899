"""What a report's figures are called, and how they are written."""

from typing import Any

NAMES = {
    "roc_auc": "ROC AUC",
    "pr_auc": "PR AUC",
    "f1": "F1",
    "iou": "IoU",
    "mcc": "MCC",
    "macro_f1": "Macro F1",
    "weighted_f1": "Weighted F1",
    "cross_entropy": "Cross-entropy",
    "eer": "Equal error rate",
    "eer_threshold": "Threshold at equal error",
    "frr_at_far_0.01": "FRR at FAR 1%",
    "frr_at_far_0.001": "FRR at FAR 0.1%",
    "rank_1": "Rank-1 rate",
    "rank_5": "Rank-5 rate",
    "tta": "TTA",
}
HEADLINES = {
    "segment": ("f1", "iou", "roc_auc", "pr_auc", "sensitivity", "specificity"),
    "classify": ("accuracy", "balanced_accuracy", "macro_f1", "roc_auc", "log_loss", "calibration_error"),
    "multilabel": ("error_rate", "exact_match", "macro_f1", "precision", "recall", "cross_entropy"),
    "embed": ("eer", "frr_at_far_0.01", "frr_at_far_0.001", "rank_1", "rank_5", "roc_auc"),
}
TITLES = {
    "segment": "Segmentation",
    "classify": "Classification",
    "multilabel": "Multi-label",
    "embed": "Verification",
}


def name_of(key: str, data: dict[str, Any]) -> str:
    if key == "top_k_accuracy":
        return f"Top-{data['settings']['top_k']} accuracy"
    if key == "f1" and data["task"] == "segment":
        return "F1 (Dice)"
    return NAMES.get(key, key.replace("_", " ").capitalize())


def figure(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, list | tuple):
        return ", ".join(map(figure, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4f}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def interval(data: dict[str, Any], key: str) -> str:
    bounds = data["intervals"].get(key)
    return f"{bounds[0]:.4f} to {bounds[1]:.4f}" if bounds else ""


def shown_metrics(data: dict[str, Any]) -> list[str]:
    """The headline figures first, without those that repeat another under a second name."""
    repeats = {"recall"} if data["task"] == "segment" else {"sensitivity"}
    if data["task"] == "multilabel":
        repeats |= {"accuracy", "macro_precision", "macro_recall", "f1"}
    elif data["task"] == "classify" and len(data["labels"]) > 2:
        repeats |= {"precision", "recall", "f1"}
    if "folds" in data:
        repeats |= {"rank_1", "rank_5", *(["eer"] if data["task"] == "multilabel" else [])}
    if data["settings"].get("top_k", 0) >= len(data["labels"]):
        repeats.add("top_k_accuracy")
    keys = dict.fromkeys([*HEADLINES[data["task"]], *data["metrics"]])
    return [key for key in keys if key in data["metrics"] and key not in repeats]
