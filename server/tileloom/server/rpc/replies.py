"""The server's own types to messages."""

import json
import math
from typing import Any

import numpy as np

from tileloom.server.evaluation.records import ItemResult, Summary
from tileloom.server.imaging.files import Array
from tileloom.server.imaging.render import mask_png
from tileloom.server.inference.classify import Rule, confidence
from tileloom.server.inference.images import Outcome
from tileloom.server.inference.model import Model
from tileloom.server.inference.plans import plan_tiling
from tileloom.server.inference.segment import Scene, decide, to_probabilities
from tileloom.v1 import evaluate_pb2, types_pb2, vision_pb2
from tileloom.wire.arrays import array_to_message
from tileloom.wire.errors import LimitExceeded, TileloomError
from tileloom.wire.messages import LARGEST_MESSAGE, enum_name, tiling_to_message
from tileloom.wire.settings import Tiling
from tileloom.wire.status import error_to_message


def check_size(size: int, cure: str) -> None:
    if size > LARGEST_MESSAGE:
        raise LimitExceeded(f"the reply would take {size:,} bytes, past protobuf's limit of 2 GiB; {cure}")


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


def segmentation(
    model: Model, scene: Scene, scores: Array, tiles: int, threshold: float | None, probabilities: bool
) -> vision_pb2.SegmentResponse:
    ids = decide(scores, threshold)
    if scene.region:
        ids *= scene.region.ids  # A threshold of 0 would let in what lies outside.
    return vision_pb2.SegmentResponse(
        model=version(model),
        mask_png=mask_png(ids, model.manifest.classes),
        probabilities=array_to_message(to_probabilities(scores)) if probabilities else None,
        labels=model.manifest.class_names,
        tiles=tiles,
    )


def classifications(model: Model, outcomes: list[Outcome], rule: Rule, top_k: int) -> vision_pb2.ClassifyResponse:
    reply = vision_pb2.ClassifyResponse(model=version(model), labels=model.manifest.class_names)
    good = [outcome for outcome in outcomes if not isinstance(outcome, TileloomError)]
    scores = np.array(good, np.float32).reshape(-1, rule.classes)
    chosen = rule.choose(scores)
    ranked = np.argsort(-scores, axis=1, kind="stable")[:, : top_k or None]
    rows = zip(scores, chosen, ranked, confidence(scores, chosen).tolist(), strict=True)
    for outcome in outcomes:
        if isinstance(outcome, TileloomError):
            reply.results.add(error=error_to_message(outcome))
        else:
            row, picked, best, score = next(rows)
            ids = picked.nonzero()[0].tolist()
            reply.results.add(chosen=ids, classes=best.tolist(), scores=row[best].tolist(), score=score)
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
    if isinstance(value, np.ndarray | np.generic):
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
