"""Each unary call as data: its request, and how to read its reply. Both clients send these."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypedDict, TypeVar, Unpack

import numpy as np

from tileloom.client.inputs import Source, load, write_source
from tileloom.client.results import Classification, Features, ModelInfo, Segmentation
from tileloom.v1 import types_pb2, vision_pb2
from tileloom.wire import messages
from tileloom.wire.arrays import array_from_message, array_parts, image_from_message
from tileloom.wire.errors import InvalidSettings, TileloomError, attempt
from tileloom.wire.geometry import SpatialImage
from tileloom.wire.settings import (
    UNKNOWN,
    Blend,
    Edge,
    FeatureSettings,
    Pooling,
    Preset,
    Sides,
    Tile,
    Tiling,
    Tta,
    check_count,
)
from tileloom.wire.status import error_from_message

R = TypeVar("R")

_LARGEST_WHOLE_ARRAY = 2**23
_PART_BYTES = 2**20


@dataclass(frozen=True)
class Call(Generic[R]):
    method: str
    request: bytes
    read: Callable[[Any], R]
    later: Callable[[], Iterator[bytes]] | None = None
    """Makes the messages that follow the request, for a call in parts."""


class TilingOptions(TypedDict, total=False):
    tile: Tile | None
    stride: Sides | None
    blend: Blend | None
    edge: Edge | None
    tta: Tta | None
    views: int | None
    preset: Preset | None


class ClassifyOptions(TypedDict, total=False):
    top_k: int | None
    threshold: float | None


class FeatureOptions(TypedDict, total=False):
    layer: str | None
    pooling: Pooling
    normalize: bool


def check_options(method: str, given: Iterable[str], known: type) -> None:
    """Python's own complaint would name one of our inner classes, and not the method that was called."""
    for name in given:
        if name not in known.__annotations__:
            raise InvalidSettings(f"{method} has no option {name!r}; see help(Client.{method})")


def models() -> Call[list[ModelInfo]]:
    """Describe the models being served."""

    def describe(info: vision_pb2.ModelInfo) -> ModelInfo:
        return ModelInfo(
            name=info.model.name,
            version=info.model.version,
            task=messages.enum_choice(types_pb2.Task, info.task),
            labels=tuple(info.labels),
            labelled=info.labelled,
            input_shape=tuple(info.input_shape),
            preprocess=tuple(info.preprocess),
            device=info.device,
            precision=info.precision,
            usual_tile=tuple(info.usual_tile),
            takes_whole=info.takes_whole,
            tiling=messages.tiling_from_message(info.tiling) if info.HasField("tiling") else None,
            layers={layer.name: tuple(layer.shape) for layer in info.layers},
            feature_layer=info.feature_layer or None,
            nodes_on_cpu=dict(sorted(info.nodes_on_cpu.items())),
            halo=info.halo,
            period=info.period or 1,
            margin=info.margin,
            mpp=info.mpp or None,
        )

    return Call("ListModels", b"", lambda reply: list(map(describe, reply.models)))


def segment(
    model: str,
    image: Source,
    *,
    region: Source | None = None,
    threshold: float | None = None,
    probabilities: bool = False,
    min_size: int = 0,
    largest: bool = False,
    preprocess: Sequence[str] = (),
    **tiling: Unpack[TilingOptions],
) -> Call[Segmentation]:
    """Give each pixel a class. Outside the region, if there is one, the class is 0.

    Components of under `min_size` pixels, or with `largest` all but each class's largest, become class 0.
    `preprocess` replaces the model's own steps for this call.
    """
    check_options("segment", tiling, TilingOptions)
    check_count("min_size", min_size, 0)
    request = vision_pb2.SegmentRequest(
        model=model,
        tiling=messages.tiling_to_message(Tiling(**tiling)),
        threshold=threshold,
        probabilities=probabilities,
        min_size=min_size,
        largest=largest,
        preprocess=preprocess.split(",") if isinstance(preprocess, str) else preprocess,
    )
    image = load(image)
    array = image.values if isinstance(image, SpatialImage) else image
    in_parts = isinstance(array, np.ndarray) and array.nbytes > _LARGEST_WHOLE_ARRAY
    write_source(request.image, image, with_data=not in_parts)
    if region is not None:
        write_source(request.region, region)

    def read(reply: vision_pb2.SegmentResponse) -> Segmentation:
        scores = array_from_message(reply.probabilities).copy() if probabilities else None
        volume = image_from_message(reply.volume_mask) if reply.HasField("volume_mask") else None
        return Segmentation(
            reply.model.name,
            reply.model.version,
            tuple(reply.labels),
            reply.tiles,
            reply.mask_png,
            scores,
            tuple(reply.class_masks_png),
            volume if isinstance(volume, SpatialImage) else None,
        )

    def later() -> Iterator[bytes]:
        for part in array_parts(np.asarray(array), _PART_BYTES):
            yield vision_pb2.SegmentPartsRequest(data=part).SerializeToString()

    if in_parts:
        return Call("SegmentParts", vision_pb2.SegmentPartsRequest(request=request).SerializeToString(), read, later)
    return Call("Segment", request.SerializeToString(), read)


def _check_many(images: Any) -> None:
    """Iterating over one image would give its rows, and each would be answered as if it were an image."""
    axes = len(getattr(images, "shape", ()))
    if isinstance(images, str | bytes | os.PathLike) or hasattr(images, "read") or not isinstance(images, Iterable):
        raise TypeError("expected a list of images, and got one; pass [image]")
    if 0 < axes < 3 and getattr(images.dtype, "kind", "") not in ("O", "U"):  # type: ignore[attr-defined]
        raise TypeError("expected a list of images, and got one; pass [image]")
    if axes == 3:
        raise TypeError(
            "an array of three axes may be one image or several grey ones; pass [array] for one, "
            "or list(array) for several"
        )


def _for_images(
    method: str, request: Any, images: Iterable[Source], reader: Callable[[Any], Callable[[Any], R]]
) -> Call[list[R | TileloomError]]:
    """A call with one outcome for each image. A file that cannot be read is not sent, and fails alone."""
    _check_many(images)
    errors: list[TileloomError | None] = []
    for image in images:
        size = attempt(partial(write_source, request.images.add()), image)
        errors.append(size if isinstance(size, TileloomError) else None)
        if isinstance(size, TileloomError):
            del request.images[-1]

    def read_all(reply: Any) -> list[R | TileloomError]:
        read = reader(reply)
        sent = (error_from_message(r.error) if r.HasField("error") else read(r) for r in reply.results)
        return [error or next(sent) for error in errors]

    return Call(method, request.SerializeToString(), read_all)


def _only(call: Call[list[R | TileloomError]]) -> Call[R]:
    def read(reply: Any) -> R:
        (outcome,) = call.read(reply)
        if isinstance(outcome, TileloomError):
            raise outcome
        return outcome

    return Call(call.method, call.request, read)


def _classification_reader(reply: vision_pb2.ClassifyResponse) -> Callable[[vision_pb2.Classification], Classification]:
    names = reply.labels[:]  # Protobuf makes a new string at each look-up.

    def read(result: vision_pb2.Classification) -> Classification:
        scores = dict(zip([names[index] for index in result.classes[:]], result.scores[:], strict=True))
        chosen = tuple(names[index] for index in result.chosen)
        best = max(chosen, key=lambda name: scores.get(name, 0), default=UNKNOWN)
        return Classification(reply.model.name, reply.model.version, best, chosen, result.score, scores)

    return read


def classify_many(
    model: str, images: Iterable[Source], *, top_k: int | None = None, threshold: float | None = None
) -> Call[list[Classification | TileloomError]]:
    """Label images in one call. An image that fails has its error in its place."""
    check_count("top-k", top_k)
    request = vision_pb2.ClassifyRequest(model=model, top_k=top_k, threshold=threshold)
    return _for_images("Classify", request, images, _classification_reader)


def classify(model: str, image: Source, **options: Unpack[ClassifyOptions]) -> Call[Classification]:
    """Label one image."""
    check_options("classify", options, ClassifyOptions)
    return _only(classify_many(model, [image], **options))


def _features_reader(reply: vision_pb2.ExtractFeaturesResponse) -> Callable[[vision_pb2.Features], Features]:
    made = reply.model
    return lambda result: Features(made.name, made.version, reply.layer, array_from_message(result.vector).copy())


def features_many(
    model: str, images: Iterable[Source], **options: Unpack[FeatureOptions]
) -> Call[list[Features | TileloomError]]:
    """Read a layer's values for images in one call. An image that fails has its error in its place."""
    check_options("features", options, FeatureOptions)
    settings = messages.features_to_message(FeatureSettings(**options))
    request = vision_pb2.ExtractFeaturesRequest(model=model, settings=settings)
    return _for_images("ExtractFeatures", request, images, _features_reader)


def features(model: str, image: Source, **options: Unpack[FeatureOptions]) -> Call[Features]:
    """Read a layer's values for one image."""
    return _only(features_many(model, [image], **options))
