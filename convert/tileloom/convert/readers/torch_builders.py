"""Networks that code builds: timm's, torchvision's and the user's own."""

import importlib.util
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from tileloom.convert.labels import distinct
from tileloom.convert.readers.source import ReadOptions, Source, import_extra, import_torch, normalize_step
from tileloom.convert.readers.torch_models import read_module
from tileloom.convert.readers.torch_weights import Weights, find_weights, load_weights
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, listing


def _keywords(options: ReadOptions) -> dict[str, Any]:
    if not isinstance(options.args, Mapping | None):
        raise InvalidSettings('--args is a JSON object of keyword arguments here, such as {"num_classes": 2}')
    return dict(options.args or {})


def _class_count(module: Any, weights: Weights) -> int:
    """The outputs of the network's last layer, as the weights have it."""
    return int(weights[[name for name, tensor in module.named_parameters() if tensor.ndim > 1][-1]].shape[0])


def read_callable(target: str, options: ReadOptions) -> Source:
    """`target` is MODULE_OR_FILE:CALLABLE."""
    torch = import_torch()
    location, _, name = target.rpartition(":")
    if not location or not name:
        raise InvalidSettings(f"write py:MODULE_OR_FILE:CALLABLE, such as py:unet.py:UNet; got py:{target}")
    is_file = location.endswith(".py")
    if is_file and not Path(location).is_file():
        raise NotFound(f"there is no file {location}")
    folders = [str(Path(location).resolve().parent)] * is_file + [str(Path.cwd())]
    sys.path[:0] = folders  # As `python FILE` has it, so that the file's own imports work.
    try:
        build: Any = reduce(
            getattr, name.split("."), _import_file(Path(location)) if is_file else importlib.import_module(location)
        )
        arguments, keywords = ((), options.args) if isinstance(options.args, Mapping) else (options.args or (), {})
        module = build(*arguments, **keywords)
        if not isinstance(module, torch.nn.Module):
            raise InvalidInput(f"{name} returned a {type(module).__name__}, which is not a torch module")
        if options.weights:
            load_weights(module, find_weights(module, options), options.weights)
        elif not all(map(torch.equal, module.parameters(), build(*arguments, **keywords).parameters())):
            raise InvalidSettings(f"{name} gives random weights; add the trained ones with --weights")
        return read_module(module, options)
    finally:
        for folder in folders:
            sys.path.remove(folder)


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"tileloom_source_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def read_timm(name: str, options: ReadOptions) -> Source:
    import_torch()
    timm, settings = import_extra("timm", "torch"), _keywords(options)
    model = timm.create_model(name, pretrained=not options.weights, **settings)
    labels = model.pretrained_cfg.get("label_names") or []
    if options.weights:
        if options.task == "embed":
            model.reset_classifier(0)
        weights, labels = find_weights(model, options), []
        settings.setdefault("num_classes", 0 if options.task == "embed" else _class_count(model, weights))
        if isinstance(stem := model.pretrained_cfg.get("first_conv"), str):
            settings.setdefault("in_chans", weights[f"{stem}.weight"].shape[1])
        heads = model.pretrained_cfg.get("classifier") if options.task == "embed" else None
        model = timm.create_model(name, **settings)
        load_weights(model, {k: v for k, v in weights.items() if not k.startswith(heads or ())}, options.weights)
    elif options.task == "embed":
        model.reset_classifier(0)
    elif "num_classes" in settings or not model.num_classes:
        raise InvalidSettings(f"timm has no trained classifier of that size for {name}; add --weights, or --task embed")
    elif not labels and (subset := timm.data.infer_imagenet_subset(model)):
        info = timm.data.ImageNetInfo(subset)
        labels = [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]
    config = timm.data.resolve_model_data_config(model)
    if isinstance(side := settings.get("img_size"), int | list):
        config["input_size"] = (3, *([side, side] if isinstance(side, int) else side))
    channels, *size = config["input_size"]
    if options.own_steps and settings.get("in_chans", channels) != channels:
        raise InvalidSettings(f"timm's preprocessing is for {channels} channels; give the model's with --preprocess")
    source = read_module(model, replace(options, size=options.size or tuple(size), gray=channels == 1))
    return replace(
        source,
        format="timm",
        preprocess=timm_steps(config),
        pipeline=_as_arrays(timm.data.create_transform(**config)),
        labels=() if options.task == "embed" else distinct(labels),
        kind="logits",
    )


def timm_steps(config: Mapping[str, Any]) -> list[str]:
    _, height, width = config["input_size"]
    scaled = [math.floor(side / config["crop_pct"]) for side in (height, width)]
    mode, size = config["crop_mode"], f"{height}x{width}"
    name = {"squash": "resize", "border": "resize-fit"}.get(mode, "resize-cover")
    resize = (
        f"{name}={scaled[0]}x{scaled[1]}"
        if mode in ("squash", "border") or height != width
        else f"resize-short={scaled[0]}"
    )
    fill = "/".join(str(round(255 * mean)) for mean in config["mean"])
    padding = [f"pad={size}:{fill}"] if mode == "border" else [f"pad={size}"] * (config["crop_pct"] > 1)
    scaling = ["rescale", normalize_step(config["mean"], config["std"])]
    return [f"{resize}:{config['interpolation']}", *padding, f"crop={size}", *scaling]


def _as_arrays(transform: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda image: transform(image).numpy()


def read_torchvision(target: str, options: ReadOptions) -> Source:
    """`target` is a builder's name, and may name its published weights: resnet50.IMAGENET1K_V1."""
    import_torch()
    models = import_extra("torchvision", "torch").models
    name, _, version = target.partition(".")
    name, segmenters = name.lower(), models.list_models(models.segmentation)
    if name not in (known := models.list_models(models) + segmenters):
        raise InvalidSettings(f"torchvision has no model {name!r}; it has {listing(known, 200)}")
    versions, settings = models.get_model_weights(name).__members__, _keywords(options)
    if version and version.upper() not in versions:
        raise InvalidSettings(f"torchvision has no weights {version} for {name}; it has {listing(versions)}")
    # torchvision names the files that it downloads for their hashes.
    downloaded = [entry for entry in versions.values() if options.weights and entry.url.endswith(options.weights.name)]
    published = versions[version.upper()] if version else (downloaded or [versions["DEFAULT"]])[0]
    if options.weights:
        model = _with_own_weights(models, name, settings, options, segments=name in segmenters)
    else:
        model = models.get_model(name, weights=published, **settings)
    if options.task == "embed" and not options.output:
        last = [key for key, layer in model.named_modules() if hasattr(layer, "out_features")][-1]
        model.set_submodule(last, import_torch().nn.Identity())
    transform = published.transforms()
    steps = [f"resize-short={transform.resize_size[0]}:{transform.interpolation.value}"]
    if name in segmenters:
        options = replace(options, output=options.output or "out", size=options.size or (*transform.resize_size,) * 2)
    else:
        side = transform.crop_size[0]
        steps += [f"pad={side}x{side}"] * (side > transform.resize_size[0]) + [f"crop={side}x{side}"]
        options = replace(options, size=options.size or (side, side))
    labelled = options.task != "embed" and (downloaded or not options.weights)
    return replace(
        read_module(model, options),
        format="torchvision",
        preprocess=[*steps, "rescale", normalize_step(transform.mean, transform.std)],
        pipeline=None if name in segmenters else _as_arrays(transform),  # Its images keep their shape, and are tiled.
        labels=distinct(published.meta["categories"]) if labelled else (),
        kind="logits",
    )


def _with_own_weights(models: Any, name: str, settings: dict[str, Any], options: ReadOptions, segments: bool) -> Any:
    """Auxiliary heads serve training alone, so they are left out."""
    if name in ("googlenet", "inception_v3"):
        if "transform_input" not in settings:
            raise InvalidSettings(
                f"the weights do not say whether {name} rescaled its input; add --args '{{\"transform_input\": true}}' "
                "if training started from torchvision's weights, and false if not"
            )
        settings |= {"aux_logits": False, "init_weights": False}
    settings |= {"weights_backbone": None} if segments else {}
    model = models.get_model(name, **settings)
    weights = find_weights(model, options)
    model = models.get_model(name, **({"num_classes": _class_count(model, weights)} | settings))
    load_weights(model, weights, options.weights)
    return model
