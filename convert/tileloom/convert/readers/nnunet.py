"""nnU-Net v2 results folders: the folds' networks, with the preprocessing and the tiling that their plans state."""

import importlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileloom.convert.readers.source import ReadOptions, Source, import_extra, import_torch
from tileloom.convert.readers.torch_models import read_module
from tileloom.convert.readers.torch_weights import find_weights, load_checkpoint, load_weights
from tileloom.wire.errors import InvalidInput, InvalidSettings, NotFound, listing

Plan = Mapping[str, Any]
_CHECKPOINT = "checkpoint_final.pth"
_NETWORKS = "dynamic_network_architectures.architectures."
_ORIENTATIONS = {
    **dict.fromkeys(("SimpleITKIO", "NibabelIO", "Tiff3DIO", "NaturalImage2DIO"), "stored"),
    **dict.fromkeys(("SimpleITKIOWithReorient", "NibabelIOWithReorient"), "RAS"),
}
_USUAL = {
    "preprocessor_name": "DefaultPreprocessor",
    "resampling_fn_data": "resample_data_or_seg_to_shape",
    "resampling_fn_data_kwargs": {"is_seg": False, "order": 3, "order_z": 0, "force_separate_z": None},
    "resampling_fn_probabilities": "resample_data_or_seg_to_shape",
    "resampling_fn_probabilities_kwargs": {"is_seg": False, "order": 1, "order_z": 0, "force_separate_z": None},
}


def is_nnunet(path: Path) -> bool:
    """A trained configuration's folder, one of its folds, or the data set's folder that holds it."""
    beside = (path / "plans.json").is_file() or (path.name.startswith("fold_") and (path / "../plans.json").is_file())
    return beside or any(path.glob("*/plans.json"))


def read_nnunet(path: Path, options: ReadOptions) -> Source:
    if options.task != "segment":
        raise InvalidSettings("an nnU-Net model has the task segment, also if it was trained on regions")
    folder, files = _find_checkpoints(path, options.weights)
    plans, dataset = (json.loads((folder / name).read_bytes()) for name in ("plans.json", "dataset.json"))
    first = load_checkpoint(files[0])
    name = first["init_args"]["configuration"]
    plan = _configuration(plans, name)
    if plan.get("previous_stage"):
        raise InvalidInput(f"{name} is a cascade, which tileloom does not run; convert 3d_fullres, 3d_lowres or 2d")
    steps = plan_steps(plans, plan)
    if options.own_steps and plans["image_reader_writer"] == "Tiff3DIO":
        raise InvalidSettings(
            "nnU-Net reads a TIFF's spacing from a JSON file beside it, and tileloom from the TIFF itself; if they "
            f"agree, add --preprocess {','.join(steps)}, and if no image needs resampling, leave out its last step"
        )
    labels, regions = plan_labels(dataset)
    networks = [_build(plan, len(plan["normalization_schemes"]), len(regions or labels)) for _ in files]
    for network, file in zip(networks, files, strict=True):
        load_weights(network, find_weights(network, replace(options, weights=file)), file)
    patch, mirrored = tuple(plan["patch_size"]), first.get("inference_allowed_mirroring_axes")
    source = read_module(_mean_of(networks), replace(options, size=patch))
    for side, length in zip(source.graph.graph.input[0].type.tensor_type.shape.dim[2:], patch, strict=True):
        side.dim_value = length  # Its normalisation layers were trained on this size.
    tiling = {"preset": "nnunet"} | ({"tta": "flips", "mirror_axes": mirrored} if mirrored else {"tta": "none"})
    return replace(
        source,
        format=f"nnU-Net {name}, {listing(file.parent.name for file in files)}",
        preprocess=steps,
        labels=labels,
        kind="logits",
        tables={"tiling": tiling, "output": {"regions": regions}},
    )


def _find_checkpoints(path: Path, weights: Path | None) -> tuple[Path, list[Path]]:
    """The configuration's folder, and the folds that nnU-Net itself would use."""
    folds = [path] if path.name.startswith("fold_") else sorted(path.glob("fold_[0-9]*")) or [path / "fold_all"]
    folder = folds[0].absolute().parent
    if not (folder / "plans.json").is_file():
        trained = sorted(found.parent for found in path.glob("*/plans.json"))
        if len(trained) > 1:
            raise InvalidSettings(f"{path} holds several trained models; convert one of {listing(trained)}")
        return _find_checkpoints(trained[0], weights)
    files = [weights] if weights else [fold / _CHECKPOINT for fold in folds]
    if missing := [file for file in files if not file.is_file()]:
        raise NotFound(f"there is no {missing[0]}; name one fold's folder, or another checkpoint with --weights")
    return folder, files


def _configuration(plans: Plan, name: str) -> Plan:
    own = plans["configurations"][name]
    return {**_configuration(plans, own["inherits_from"]), **own} if "inherits_from" in own else own


def plan_steps(plans: Plan, plan: Plan) -> list[str]:
    reader = plans["image_reader_writer"]
    unusual = [key for key, value in _USUAL.items() if plan[key] != value]
    if unusual or reader not in _ORIENTATIONS:
        setting = f"{unusual[0]} {plan[unusual[0]]}" if unusual else f"image_reader_writer {reader}"
        raise InvalidInput(f"the plans have the {setting}, and tileloom reproduces only nnU-Net's own preprocessing")
    values = []
    for index, scheme in enumerate(plan["normalization_schemes"]):
        statistics = plans["foreground_intensity_properties_per_channel"][str(index)]
        steps = _normalization(scheme, plan["use_mask_for_norm"][index], statistics)
        values += steps if len(plan["normalization_schemes"]) == 1 else [f"{step}@{index + 1}" for step in steps]
    if reader == "NaturalImage2DIO":
        return ["raw", "trim", *values]
    axes = "".join("zyx"[axis] for axis in plans["transpose_forward"])
    spacing = "/".join(map(repr, plan["spacing"]))
    return ["raw", f"orient={_ORIENTATIONS[reader]}", f"axes={axes}", "trim", *values, f"spacing={spacing}:nnunet"]


def _normalization(scheme: str, masked: bool, statistics: Plan) -> list[str]:
    match scheme:
        case "ZScoreNormalization":
            return ["zscore=filled" if masked else "zscore"]
        case "CTNormalization":
            clip = f"clip={statistics['percentile_00_5']}:{statistics['percentile_99_5']}"
            return [clip, f"normalize={statistics['mean']}:{max(statistics['std'], 1e-8)}"]
        case "RescaleTo01Normalization":
            return ["percentile=0:100"]
        case "RGBTo01Normalization":
            return ["normalize=0:255"]
        case "NoNormalization":
            return []
    raise InvalidInput(f"the plans normalise with {scheme}, which is not one of nnU-Net's own schemes")


def plan_labels(dataset: Plan) -> tuple[list[str], list[int] | None]:
    """The names of the mask's values, and for a model of regions the value that each of its outputs paints."""
    members = {
        name: [int(value) for value in (values if isinstance(values, list) else [values])]
        for name, values in dataset["labels"].items()
        if name != "ignore"
    }
    if all(len(values) == 1 for values in members.values()):
        return sorted(members, key=lambda name: members[name]), None
    order = dataset["regions_class_order"]
    names = dict(zip(order, (name for name, values in members.items() if any(values)), strict=True))
    return ["background", *(names.get(value, str(value)) for value in range(1, max(order) + 1))], order


def _architecture(plan: Plan) -> Plan:
    """Plans from before nnU-Net 2.3 name a network's parts in keys of their own."""
    if "architecture" in plan:
        return dict(plan["architecture"])
    axes, depths = len(plan["patch_size"]), plan["n_conv_per_stage_encoder"]
    widths = [
        min(plan["UNet_base_num_features"] * 2**stage, plan["unet_max_num_features"]) for stage in range(len(depths))
    ]
    return {
        "network_class_name": f"{_NETWORKS}unet.{plan['UNet_class_name']}",
        "arch_kwargs": {
            "n_stages": len(depths),
            "features_per_stage": widths,
            "kernel_sizes": plan["conv_kernel_sizes"],
            "strides": plan["pool_op_kernel_sizes"],
            "n_conv_per_stage" if plan["UNet_class_name"] == "PlainConvUNet" else "n_blocks_per_stage": depths,
            "n_conv_per_stage_decoder": plan["n_conv_per_stage_decoder"],
            "conv_op": f"torch.nn.Conv{axes}d",
            "conv_bias": True,
            "norm_op": f"torch.nn.InstanceNorm{axes}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "nonlin": "torch.nn.LeakyReLU",
        },
        "_kw_requires_import": ["conv_op", "norm_op", "nonlin"],
    }


def _layer_class(name: str) -> Any:
    """Only torch's layers and nnU-Net's networks may be named, so that a plan cannot run code of its choice."""
    module, _, member = name.rpartition(".")
    known = name.startswith((_NETWORKS, "torch.nn."))
    found = getattr(importlib.import_module(module), member, None) if known else None
    if not (isinstance(found, type) and issubclass(found, import_torch().nn.Module)):
        raise InvalidInput(f"the plans name {name}, which is not one of nnU-Net's own networks or torch's layers")
    return found


def _build(plan: Plan, channels: int, classes: int) -> Any:
    import_extra("dynamic_network_architectures", "torch")
    architecture = _architecture(plan)
    settings = dict(architecture["arch_kwargs"])
    settings |= {key: _layer_class(settings[key]) for key in architecture["_kw_requires_import"] if settings[key]}
    network = _layer_class(architecture["network_class_name"])
    return network(input_channels=channels, num_classes=classes, **(settings | {"deep_supervision": False}))


def _mean_of(networks: list[Any]) -> Any:
    """nnU-Net averages its folds' logits, not their probabilities."""
    torch = import_torch()

    class Folds(torch.nn.ModuleList):  # type: ignore[name-defined,misc]
        def forward(self, image: Any) -> Any:
            return sum(network(image) for network in self) / len(self)

    return Folds(networks) if len(networks) > 1 else networks[0]
