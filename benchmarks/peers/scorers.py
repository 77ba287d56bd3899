"""Both exact curves, their areas and the confusion matrix, by scikit-learn and by torchmetrics."""

import json
import sys
import time

import numpy as np
import torch
from sklearn import metrics
from torchmetrics.functional import classification

scores, truth = (np.load(sys.argv[1])[name] for name in ("scores", "truth"))


def with_scikit_learn():
    fpr, tpr, _ = metrics.roc_curve(truth, scores)
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    metrics.confusion_matrix(truth, scores >= 0.5)
    average = -np.sum(np.diff(recall) * precision[:-1])
    return {"roc_auc": metrics.auc(fpr, tpr), "pr_auc": metrics.auc(recall, precision), "average_precision": average}


def with_torchmetrics():
    pair = torch.from_numpy(scores), torch.from_numpy(truth).int()
    fpr, tpr, _ = classification.binary_roc(*pair, validate_args=False)
    precision, recall, _ = classification.binary_precision_recall_curve(*pair, validate_args=False)
    classification.binary_confusion_matrix(*pair, validate_args=False)
    return {"roc_auc": torch.trapezoid(tpr, fpr).item(), "pr_auc": -torch.trapezoid(precision, recall).item()}


def timed(function):
    started = time.perf_counter()
    return function() | {"seconds": time.perf_counter() - started}


peers = {"scikit-learn": with_scikit_learn, "torchmetrics": with_torchmetrics}
print(json.dumps({name: min((timed(f) for _ in range(3)), key=lambda r: r["seconds"]) for name, f in peers.items()}))
