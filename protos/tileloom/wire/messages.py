"""Settings to and from messages."""

from typing import Any

from tileloom.v1 import evaluate_pb2, types_pb2
from tileloom.wire.errors import InvalidSettings
from tileloom.wire.settings import CrossValidation, EvaluateSettings, FeatureSettings, HeadSettings, Pooling, Tiling


def enum_name(enum: Any, choice: str | None) -> str:
    """The protocol's name for a choice: BLEND_MEAN for "mean"."""
    return f"{enum.DESCRIPTOR.name}_{choice or 'unspecified'}".upper().replace("-", "_")


def enum_choice(enum: Any, number: int) -> Any:
    """The choice behind an enum's number, or None if it is unset."""
    if number not in enum.values():
        raise InvalidSettings(f"{number} is not a value of {enum.DESCRIPTOR.name}")
    return enum.Name(number).split("_", 1)[1].lower().replace("_", "-") if number else None


def optional(message: Any, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def tiling_to_message(tiling: Tiling) -> types_pb2.Tiling:
    tile, stride = tiling.tile_sides or (), tiling.stride or ()
    sides = (tile,) if isinstance(tile, int) else tile
    height, width = (sides[0], sides[-1]) if len(sides) in (1, 2) else (0, 0)
    return types_pb2.Tiling(
        tile_height=height,
        tile_width=width,
        tile_sides=sides if len(sides) != 2 else (),
        whole=tiling.tile == "whole",
        stride=stride if isinstance(stride, int) else 0,
        strides=() if isinstance(stride, int) else stride,
        views=tiling.views,
        preset=enum_name(types_pb2.Preset, tiling.preset),
        blend=enum_name(types_pb2.Blend, tiling.blend),
        edge=enum_name(types_pb2.Edge, tiling.edge),
        tta=enum_name(types_pb2.Tta, tiling.tta),
    )


def tiling_from_message(message: types_pb2.Tiling) -> Tiling:
    planar = (message.tile_height, message.tile_width)
    sides = tuple(message.tile_sides) or (planar if any(planar) else ())
    if message.whole and sides:
        raise InvalidSettings("a tiling is either whole or has a tile size")
    return Tiling(
        tile="whole" if message.whole else sides[0] if len(sides) == 1 else sides or None,
        stride=tuple(message.strides) or message.stride or None,
        views=message.views or None,
        preset=enum_choice(types_pb2.Preset, message.preset),
        blend=enum_choice(types_pb2.Blend, message.blend),
        edge=enum_choice(types_pb2.Edge, message.edge),
        tta=enum_choice(types_pb2.Tta, message.tta),
    )


def features_to_message(settings: FeatureSettings) -> types_pb2.FeatureSettings:
    pooling = enum_name(types_pb2.Pooling, settings.pooling)
    return types_pb2.FeatureSettings(layer=settings.layer, pooling=pooling, normalize=settings.normalize)


def features_from_message(message: types_pb2.FeatureSettings) -> FeatureSettings:
    pooling: Pooling = enum_choice(types_pb2.Pooling, message.pooling) or "flatten"
    return FeatureSettings(message.layer or None, pooling, message.normalize)


def _crossval_to_message(settings: CrossValidation) -> evaluate_pb2.CrossValidation:
    return evaluate_pb2.CrossValidation(
        head=enum_name(evaluate_pb2.Head, settings.head.head),
        hidden=settings.head.hidden,
        epochs=settings.head.epochs,
        scheme=enum_name(evaluate_pb2.Scheme, settings.scheme),
        folds=settings.folds,
        test_share=settings.test_share,
        shuffle=settings.shuffle,
    )


def _crossval_from_message(message: evaluate_pb2.CrossValidation) -> CrossValidation:
    head = enum_choice(evaluate_pb2.Head, message.head)
    return CrossValidation(
        HeadSettings(head, message.hidden or HeadSettings.hidden, message.epochs or HeadSettings.epochs),
        scheme=enum_choice(evaluate_pb2.Scheme, message.scheme) or CrossValidation.scheme,
        folds=message.folds or CrossValidation.folds,
        test_share=message.test_share or CrossValidation.test_share,
        shuffle=message.shuffle,
    )


def evaluate_to_message(settings: EvaluateSettings) -> evaluate_pb2.EvaluateSettings:
    return evaluate_pb2.EvaluateSettings(
        model=settings.model,
        task=enum_name(types_pb2.Task, settings.task),
        labels=settings.labels,
        tiling=tiling_to_message(settings.tiling),
        threshold=settings.threshold,
        also_ignore=settings.ignore[1:],
        ignore=next(iter(settings.ignore), None),
        label_map=settings.label_map,
        metrics=settings.metrics,
        tolerance=settings.tolerance,
        targets=settings.targets,
        pairs=[evaluate_pb2.Pair(first=first, second=second, same=same) for first, second, same in settings.pairs],
        states=settings.states,
        min_size=settings.min_size,
        largest=settings.largest,
        pictures=settings.pictures,
        seed=settings.seed,
        top_k=settings.top_k,
        stage=enum_name(evaluate_pb2.Stage, settings.stage),
        features=features_to_message(settings.features),
        cross_validation=_crossval_to_message(settings.cross_validation) if settings.cross_validation else None,
    )


def evaluate_from_message(message: evaluate_pb2.EvaluateSettings) -> EvaluateSettings:
    crossval = optional(message, "cross_validation")
    return EvaluateSettings(
        model=message.model or None,
        task=enum_choice(types_pb2.Task, message.task),
        labels=tuple(message.labels),
        tiling=tiling_from_message(message.tiling),
        threshold=optional(message, "threshold"),
        ignore=tuple(filter(None, (message.ignore, *message.also_ignore))),
        label_map=message.label_map,
        metrics=tuple(dict.fromkeys(message.metrics)),
        tolerance=optional(message, "tolerance"),
        targets=tuple(message.targets),
        pairs=tuple((pair.first, pair.second, pair.same) for pair in message.pairs),
        states=message.states,
        min_size=message.min_size,
        largest=message.largest,
        pictures=message.pictures,
        seed=message.seed,
        top_k=message.top_k or EvaluateSettings.top_k,
        stage=enum_choice(evaluate_pb2.Stage, message.stage),
        features=features_from_message(message.features),
        cross_validation=_crossval_from_message(crossval) if crossval is not None else None,
    )
