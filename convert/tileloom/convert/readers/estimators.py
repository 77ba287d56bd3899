"""scikit-learn estimators that were fitted on flattened pixels."""

from pathlib import Path
from typing import Any

import numpy as np

from tileloom.convert.readers.source import OPSET, ReadOptions, Source, import_extra
from tileloom.core.model.graphs import prune
from tileloom.wire.errors import InvalidInput


def unpickle(path: Path) -> Any:
    import joblib

    return joblib.load(path)


def read_estimator(estimator: Any, options: ReadOptions) -> Source:
    skl2onnx = import_extra("skl2onnx", "convert")
    method = "transform" if options.task == "embed" else "predict_proba"
    if not hasattr(estimator, method) or not hasattr(estimator, "n_features_in_"):
        raise InvalidInput(f"the task {options.task} needs a fitted estimator that has {method}()")
    last = estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
    graph = skl2onnx.to_onnx(
        estimator,
        np.zeros((1, estimator.n_features_in_), np.float32),
        target_opset={"": OPSET, "ai.onnx.ml": 3},
        options=None if options.task == "embed" else {id(last): {"zipmap": False}},
    )
    prune(graph, [graph.graph.output[-1].name])
    labels = [str(label) for label in estimator.classes_] if options.task == "classify" else []
    return Source("scikit-learn", graph, getattr(estimator, method), labels=labels, kind="probabilities")
