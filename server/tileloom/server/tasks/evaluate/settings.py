"""Completing an evaluation's settings from its model, and checking that they fit its task."""

from dataclasses import replace

from tileloom.server.runtime.model import Model
from tileloom.wire.errors import InvalidSettings, listing
from tileloom.wire.settings import EvaluateSettings, FeatureSettings, Tiling


def complete(settings: EvaluateSettings, model: Model | None) -> EvaluateSettings:
    """The settings, with the task and labels that the model gives them."""
    if model and not settings.cross_validation:
        model.require(settings.task or model.manifest.task)
        labels = model.manifest.class_names
        if labels and settings.labels and len(settings.labels) != len(labels):
            raise InvalidSettings(f"{len(settings.labels)} labels were given, but {model.name} has {len(labels)}")
        own = model.manifest.labels
        known = set(own)
        if any(label in known and label != own[index] for index, label in enumerate(settings.labels)):
            raise InvalidSettings(
                f"{model.name} has these labels in another order ({listing(own)}); "
                "leave out --labels, or correct its model.toml"
            )
        settings = replace(settings, task=model.manifest.task, labels=settings.labels or labels)
    if settings.cross_validation and settings.task not in ("classify", "multilabel"):
        raise InvalidSettings("cross-validation needs the task classify or multilabel")
    if not settings.task or len(settings.labels) < {"embed": 0, "multilabel": 1, "segment-multilabel": 1}.get(
        settings.task, 2
    ):
        raise InvalidSettings("this needs a task, and a label for each of at least two classes")
    _refuse_unused(settings, model is not None)
    return settings


def _refuse_unused(settings: EvaluateSettings, has_model: bool) -> None:
    """A setting that would change nothing is a misunderstanding, which the figures would not show."""
    segments, embeds = settings.task in ("segment", "segment-multilabel"), settings.task == "embed"
    shaped = settings.tiling != Tiling() or settings.min_size or settings.largest
    if shaped and not (has_model and segments):
        raise InvalidSettings("tiling, --min-size and --largest apply only where a segmentation model is run")
    if settings.features != FeatureSettings() and not (has_model and (settings.cross_validation or embeds)):
        raise InvalidSettings("a layer and its pooling apply only to an embed model, or to cross-validation")
    if (settings.metrics or settings.label_map) and not segments:
        raise InvalidSettings("--metrics and --label-map apply only to segmentation")
    if embeds and (settings.threshold is not None or settings.targets):
        raise InvalidSettings("verification is reported for every threshold, so it takes no threshold or target")
    if settings.pairs and not embeds:
        raise InvalidSettings("a list of pairs applies only to an embed model")
