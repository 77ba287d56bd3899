"""transformers' models, from the Hugging Face hub or a folder, with their processors' steps and their labels."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileloom.convert.labels import distinct
from tileloom.convert.readers.source import ReadOptions, Source, import_extra, import_torch, normalize_step
from tileloom.convert.readers.torch_models import read_module
from tileloom.convert.readers.torch_weights import find_weights, load_weights
from tileloom.core.transforms.preprocess import fixed_size, parse_steps
from tileloom.core.transforms.torch_resize import TORCH_METHODS
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

_METHODS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
"""By Pillow's numbers, which processors store."""
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def read_transformers(name: str, options: ReadOptions) -> Source:
    import_torch()
    # Or loading old weights would ask a service of the hub's to convert the repository.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    transformers = import_extra("transformers", "torch")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    loading = {"trust_remote_code": options.allow_code, "local_files_only": Path(name).is_dir()}
    model = _load_model(transformers, name, options, loading)
    processor, steps = None, None
    if options.own_steps:
        if Path(name).is_dir() and not any((Path(name) / file).exists() for file in _PROCESSOR_FILES):
            raise InvalidSettings(f"{name} holds no image processor; save it there too, or give --preprocess")
        processor = transformers.AutoImageProcessor.from_pretrained(name, **loading)
        steps = processor_steps(processor)
    size = options.size or fixed_size(parse_steps(steps or ()))
    if not size and isinstance(side := getattr(model.config, "image_size", None), int) and options.task != "segment":
        size = (side, side)
    embeds = options.task == "embed"
    output = options.output or ("pooler_output" if embeds else "logits")
    labels = [] if embeds else [model.config.id2label[index] for index in range(model.config.num_labels)]
    return replace(
        read_module(model, replace(options, size=size, output=output)),
        format="transformers",
        preprocess=steps,
        pipeline=processor and (lambda image: processor(image, return_tensors="pt")["pixel_values"][0].numpy()),
        labels=distinct(labels) if len(labels) > 1 or options.task.endswith("multilabel") else (),
        kind="logits",
    )


def _load_model(transformers: Any, name: str, options: ReadOptions, loading: dict[str, bool]) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, **loading, **dict(options.args or {}))
    if config.model_type == "timm_wrapper":
        scheme = "local-dir" if Path(name).is_dir() else "hf-hub"
        raise InvalidSettings(f"{name} is one of timm's models; convert timm:{scheme}:{name}")
    trained_for = {"multi_label_classification": "multilabel", "single_label_classification": "classify"}
    trained = trained_for.get(getattr(config, "problem_type", None) or "", options.task)
    if options.task in trained_for.values() and trained != options.task:
        raise InvalidSettings(f"{name} was trained for {config.problem_type}; use --task {trained}")
    kind = "ForSemanticSegmentation" if options.task.startswith("segment") else "ForImageClassification"
    auto = getattr(transformers, "AutoModel" if options.task == "embed" else f"AutoModel{kind}")
    settings = {"dtype": import_torch().float32, "attn_implementation": "eager"}
    if options.weights:
        model = auto.from_config(config, trust_remote_code=options.allow_code, **settings)
        weights = find_weights(model, options)
        head = [key for key in model.state_dict() if key.endswith("classifier.weight") or key == "classifier.1.weight"]
        if head and len(weights[head[0]]) != config.num_labels:
            config.num_labels = len(weights[head[0]])
            model = auto.from_config(config, trust_remote_code=options.allow_code, **settings)
        load_weights(model, weights, options.weights)
        untrained = []
    else:
        model, report = auto.from_pretrained(name, config=config, output_loading_info=True, **loading, **settings)
        untrained = sorted(report["missing_keys"])
    if untrained and options.task == "embed" and all(key.startswith("pooler.") for key in untrained):
        model.pooler = _class_token()  # A classifier's checkpoint has no pooling layer, and classifies this token.
    elif untrained:
        raise InvalidInput(f"{name} has no trained weights for {listing(untrained, 4)}, so it cannot {options.task}")
    if hasattr(model, "get_image_features"):  # Such as CLIP, whose own forward wants a text too.
        model.forward = model.get_image_features
    return model


def _class_token() -> Any:
    module = import_torch().nn.Module()
    module.forward = lambda tokens: tokens[:, 0]
    return module


def processor_steps(processor: Any) -> list[str]:
    """The steps that most image processors share. The check from image files finds out any that differs."""
    settings = processor.to_dict()
    size, crop = settings.get("size") or {}, settings.get("crop_size") if settings.get("do_center_crop") else None
    steps, method = [], _METHODS.get(settings.get("resample"), "bilinear")
    if f"{method}-torch" in TORCH_METHODS and getattr(processor, "backend", None) == "torchvision":
        method += "-torch"
    if settings.get("do_resize") and (side := size.get("shortest_edge")):
        if settings.get("crop_pct") and side >= 384:  # ConvNeXt's processor, which ResNet's checkpoints use too.
            steps = [f"resize={side}x{side}:{method}"]
        elif settings.get("crop_pct"):
            steps = [f"resize-short={int(side / settings['crop_pct'])}:{method}"]
            crop = {"height": side, "width": side}
        else:
            steps = [f"resize-short={side}:{method}"]
    elif settings.get("do_resize") and size.get("height"):
        steps = [f"resize={size['height']}x{size['width']}:{method}"]
    if crop and (not steps or not steps[0].startswith(f"resize={crop['height']}x{crop['width']}:")):
        padded = size.get("shortest_edge", 0) < max(crop.values()) and not size.get("height")
        steps += [f"pad={crop['height']}x{crop['width']}"] * padded
        steps.append(f"crop={crop['height']}x{crop['width']}:floor")
    steps += ["bgr"] * bool(settings.get("do_flip_channel_order"))
    if not settings.get("do_rescale"):
        steps.append("8bit")
    elif (divisor := 1 / settings["rescale_factor"]) and round(divisor, 3) != 255:
        steps += ["8bit", f"normalize=0:{divisor:.6g}"]
    else:
        steps.append("rescale")
    if settings.get("do_normalize"):
        steps.append(normalize_step(settings["image_mean"], settings["image_std"]))
    return steps
