"""The server's own types to messages."""

import numpy as np

from tileloom.core.io.render import mask_png
from tileloom.core.tiling.plans import plan_tiling
from tileloom.core.types import SpatialImage
from tileloom.server.runtime.model import Model
from tileloom.server.tasks.classify import Classified
from tileloom.server.tasks.images import Outcome
from tileloom.server.tasks.segment import Segmented, to_probabilities
from tileloom.v1 import types_pb2, vision_pb2
from tileloom.wire.arrays import write_array, write_image
from tileloom.wire.errors import TileloomError
from tileloom.wire.messages import enum_name, tiling_to_message
from tileloom.wire.settings import Tiling
from tileloom.wire.status import error_to_message


def version(model: Model) -> types_pb2.ModelVersion:
    return types_pb2.ModelVersion(name=model.name, version=model.version)


def model_info(model: Model) -> vision_pb2.ModelInfo:
    manifest = model.manifest
    info = vision_pb2.ModelInfo(
        model=version(model),
        task=enum_name(types_pb2.Task, manifest.task),
        labels=manifest.class_names,
        labelled=bool(manifest.labels),
        input_shape=(*(manifest.input.size or (0,) * manifest.input.axes), manifest.input.channels),
        preprocess=manifest.preprocess,
        device=model.device,
        precision=model.precision,
        nodes_on_cpu=model.session.nodes_on_cpu,
        mpp=manifest.mpp,
        margin=manifest.output.margin,
        layers=[vision_pb2.Layer(name=name, shape=layer.shape) for name, layer in model.layers.items()],
        feature_layer=None if manifest.segments else manifest.default_layer,
    )
    if manifest.segments:
        info.usual_tile.extend(model.size)
        info.tiling.CopyFrom(tiling_to_message(plan_tiling(Tiling(), manifest).settings()))
    if manifest.whole and manifest.whole.reach is not None:
        whole = plan_tiling(Tiling("whole"), manifest)
        info.takes_whole, info.halo, info.period = True, whole.halo or 0, whole.alignment
    return info


def segmentation(model: Model, result: Segmented) -> vision_pb2.SegmentResponse:
    manifest, mask = model.manifest, result.mask
    reply = vision_pb2.SegmentResponse(model=version(model), labels=model.class_names, tiles=result.tiles)
    if mask.ndim - manifest.multilabel == 3:
        values = np.moveaxis(mask, 0, -1) if manifest.multilabel else mask
        write_image(reply.volume_mask, SpatialImage(values, result.geometry))
    elif manifest.multilabel:
        reply.class_masks_png.extend(mask_png(plane, 2) for plane in mask)
    else:
        reply.mask_png = mask_png(mask, manifest.classes)
    if result.scores is not None:
        write_array(reply.probabilities, to_probabilities(result.scores, manifest.classes))
    return reply


def classifications(model: Model, results: list[Classified | TileloomError], top_k: int) -> vision_pb2.ClassifyResponse:
    reply = vision_pb2.ClassifyResponse(model=version(model), labels=model.class_names)
    for result in results:
        if isinstance(result, TileloomError):
            reply.results.add(error=error_to_message(result))
        else:
            best = result.ranked[: top_k or None]
            scores = result.scores.take(best).tolist()
            reply.results.add(chosen=result.chosen, classes=best.tolist(), scores=scores, score=result.confidence)
    return reply


def features(model: Model, layer: str, outcomes: list[Outcome]) -> vision_pb2.ExtractFeaturesResponse:
    reply = vision_pb2.ExtractFeaturesResponse(model=version(model), layer=layer)
    for outcome in outcomes:
        if isinstance(outcome, TileloomError):
            reply.results.add(error=error_to_message(outcome))
        else:
            write_array(reply.results.add().vector, outcome)
    return reply
