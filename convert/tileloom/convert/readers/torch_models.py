"""torch modules, and timm's models from Hugging Face."""

import contextlib
import copy
import io
import logging
import math
import sys
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from tileloom.convert.labels import distinct
from tileloom.convert.readers.source import OPSET, ReadOptions, Source, choose, import_extra
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings


def _torch() -> Any:
    if "tensorflow" in sys.modules:
        # Each bundles LLVM, and importing triton after TensorFlow crashes the process. Export does not need it.
        sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    return import_extra("torch", "torch")


def unpickle(path: Path) -> Any:
    return _torch().load(path, map_location="cpu", weights_only=False)


def read_timm(name: str, options: ReadOptions) -> Source:
    _torch()
    timm = import_extra("timm", "torch")
    settings: dict[str, Any] = {"num_classes": 0} if options.task == "embed" else {}
    if options.weights:
        settings["pretrained_cfg_overlay"] = {"file": str(options.weights), "custom_load": False}
    model = timm.create_model(name, pretrained=True, **settings)
    config = timm.data.resolve_model_data_config(model)
    channels, height, width = config["input_size"]
    larger = [math.floor(side / config["crop_pct"]) for side in (height, width)]
    squash = config["crop_mode"] == "squash" or height != width
    resize = f"resize={larger[0]}x{larger[1]}" if squash else f"resize-short={larger[0]}"
    mean, std = ("/".join(map(str, config[key])) for key in ("mean", "std"))
    steps = [
        f"{resize}:{config['interpolation']}",
        f"crop={height}x{width}",
        "rescale",
        f"normalize={mean}:{std}",
    ]
    labels = model.pretrained_cfg.get("label_names") or []
    if not labels and not options.weights and (subset := timm.data.infer_imagenet_subset(model)):
        info = timm.data.ImageNetInfo(subset)
        labels = [info.index_to_description(index).split(",")[0] for index in range(info.num_classes())]
    source = read_module(model, replace(options, size=options.size or (height, width), gray=channels == 1))
    return replace(source, format="timm", preprocess=steps, labels=distinct(labels) if options.task != "embed" else ())


def read_module(module: Any, options: ReadOptions) -> Source:
    torch = _torch()
    import_extra("onnxscript", "torch")
    if not options.size:
        raise InvalidSettings("a torch module does not declare its input; give the size with --tile or a `resize` step")
    module = copy.deepcopy(module).cpu().eval()
    recorded: dict[str, list[Any]] = defaultdict(list)

    def record(name: str, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            recorded[name].append(output.clone())  # The next layer may work in place.

    for name, child in list(module.named_modules())[1:]:
        child.register_forward_hook(lambda _module, _inputs, output, name=name: record(name, output))

    def run(batch: Any) -> tuple[Any, dict[str, Any]]:
        recorded.clear()
        result = module(batch)
        layers = {name: calls[0] for name, calls in recorded.items() if len(calls) == 1}
        recorded.clear()
        if options.output in layers:
            return layers[options.output], layers
        if isinstance(result, torch.Tensor):
            result = [result]
        outputs = {
            str(key): value for key, value in (result.items() if isinstance(result, dict) else enumerate(result))
        }
        return outputs[choose({n: tuple(v.shape) for n, v in outputs.items()}, options.output, "output")], layers

    class Tapped(torch.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, image: Any) -> tuple[Any, ...]:
            output, layers = run(image)
            return output.clone(), *layers.values()

    weight = next(module.parameters(), torch.zeros(1))
    first = next((child for child in module.modules() if isinstance(child, torch.nn.Conv2d)), None)
    channels = first.in_channels if first else 1 if options.gray else 3
    example = torch.zeros(2, channels, *options.size, dtype=weight.dtype)
    with torch.no_grad():
        try:
            names = list(run(example)[1])
        except RuntimeError as error:
            raise InvalidInput(f"the module cannot run an input of {tuple(example.shape[1:])}: {error}") from None
    free = torch.export.Dim.AUTO
    layers = {name: f"layer/{name}" for name in names}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            Tapped().eval(),
            (example,),
            input_names=["image"],
            output_names=["output", *layers.values()],
            dynamic_shapes=[{0: free, 2: free, 3: free} if options.task == "segment" else {0: free}],
            opset_version=OPSET,
            dynamo=True,
        )

    def reference(batch: Array) -> Any:
        with torch.no_grad():
            return run(torch.from_numpy(batch.copy()))[0].numpy()

    graph = program.model_proto
    # The exporter notes stack traces, and with them the paths of this machine.
    for entry in (graph.graph, *graph.graph.node, *graph.graph.value_info, *graph.graph.initializer):
        del entry.metadata_props[:]
    return Source("torch", graph, reference, layers, "NCHW")
