"""The server's own types to messages."""

import json
import math
from typing import Any

import numpy as np

from tileloom.core.io.render import mask_png
from tileloom.core.tiling.plans import plan_tiling
from tileloom.server.runtime.model import Model
from tileloom.server.tasks.evaluate.records import Counts, ItemResult, Summary
from tileloom.server.tasks.images import Outcome
from tileloom.server.tasks.live import Classified, Segmented
from tileloom.v1 import evaluate_pb2, types_pb2, vision_pb2
from tileloom.wire.arrays import array_to_message
from tileloom.wire.errors import TileloomError
from tileloom.wire.messages import enum_name, tiling_to_message
from tileloom.wire.settings import Tiling
from tileloom.wire.status import error_to_message


def version(model: Model) -> types_pb2.ModelVersion:
    return types_pb2.ModelVersion(name=model.name, version=model.version)


def model_info(model: Model) -> vision_pb2.ModelInfo:
    manifest = model.manifest
    segments = manifest.task == "segment"
    return vision_pb2.ModelInfo(
        model=version(model),
        task=enum_name(types_pb2.Task, manifest.task),
        labels=manifest.class_names,
        labelled=bool(manifest.labels),
        input_shape=(*(manifest.input.size or (0, 0)), manifest.input.channels),
        preprocess=manifest.preprocess,
        device=model.device,
        precision=model.precision,
        usual_tile=model.size if segments else (),
        takes_whole=bool(manifest.whole and manifest.whole.reach is not None),
        tiling=tiling_to_message(plan_tiling(Tiling(), manifest).settings()) if segments else None,
        layers=[vision_pb2.Layer(name=name, shape=layer.shape) for name, layer in model.layers.items()],
        feature_layer=None if segments else manifest.default_layer,
    )


def segmentation(model: Model, result: Segmented) -> vision_pb2.SegmentResponse:
    return vision_pb2.SegmentResponse(
        model=version(model),
        mask_png=mask_png(result.ids, model.manifest.classes),
        probabilities=None if result.probabilities is None else array_to_message(result.probabilities),
        labels=model.class_names,
        tiles=result.tiles,
    )


def classifications(model: Model, result: Classified, top_k: int) -> vision_pb2.ClassifyResponse:
    reply = vision_pb2.ClassifyResponse(model=version(model), labels=model.class_names)
    ranked = (-result.scores).argsort(axis=1, kind="stable")[:, : top_k or None]
    rows = zip(result.chosen, ranked, result.confidence, strict=True)
    for outcome in result.outcomes:
        if isinstance(outcome, TileloomError):
            reply.results.add(error=error_to_message(outcome))
        else:
            chosen, best, score = next(rows)
            reply.results.add(chosen=chosen, classes=best.tolist(), scores=outcome[best].tolist(), score=score)
    return reply


def features(model: Model, layer: str, outcomes: list[Outcome]) -> vision_pb2.ExtractFeaturesResponse:
    reply = vision_pb2.ExtractFeaturesResponse(model=version(model), layer=layer)
    for outcome in outcomes:
        if isinstance(outcome, TileloomError):
            reply.results.add(error=error_to_message(outcome))
        else:
            reply.results.add(vector=array_to_message(outcome))
    return reply


def _plain(value: Any) -> Any:
    """As JSON can hold it: an undefined figure is None."""
    if type(value) in (str, bool, int):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind != "f":
            return value.tolist()
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def item_results(model: Model | None, results: list[ItemResult]) -> evaluate_pb2.EvaluateResponse:
    message = evaluate_pb2.ItemResults(model=version(model) if model else None)
    for result in results:
        entry = message.results.add(id=result.id, index=result.index)
        if isinstance(result.outcome, TileloomError):
            entry.error.CopyFrom(error_to_message(result.outcome))
        elif isinstance(result.outcome, Counts):
            counts = result.outcome
            arrays = map(array_to_message, counts.arrays)
            entry.counts.CopyFrom(evaluate_pb2.Counts(origin=counts.origin, arrays=arrays, panels=counts.panels))
        elif result.outcome is not None:
            entry.json = json.dumps(_plain(result.outcome))
    return evaluate_pb2.EvaluateResponse(results=message)


def report(summary: Summary) -> evaluate_pb2.EvaluateResponse:
    figures = _plain(summary.figures)
    message = evaluate_pb2.Report(
        metrics={name: value for name, value in figures["metrics"].items() if value is not None},
        json=json.dumps(figures),
    )
    for picture in summary.pictures:
        message.pictures.add(index=picture.index, label=picture.label, panels=picture.panels)
    return evaluate_pb2.EvaluateResponse(report=message)
