"""torch modules: live, pickled, in TorchScript, or exported."""

import contextlib
import copy
import io
import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from tileloom.convert.readers.source import OPSET, ReadOptions, Source, choose, import_extra, import_torch
from tileloom.convert.readers.torch_weights import is_torchscript, read_weights
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings

_BUILDERS = "py:MODULE_OR_FILE:CALLABLE, torchvision:NAME, timm:NAME or hf:NAME"


def read_file(path: Path, options: ReadOptions) -> Source:
    torch = import_torch()
    if path.suffix == ".pt2":
        options.require_code_allowed(f"{path.name} holds pickles, and loading one")
        return _read_exported(torch.export.load(path), options)
    if is_torchscript(path):
        options.require_code_allowed(f"{path.name} is a TorchScript program, which")
        return read_module(torch.jit.load(path, map_location="cpu"), options)
    if read_weights(path):
        raise InvalidSettings(
            f"{path.name} holds weights, which do not say what the network is; "
            f"name the network as {_BUILDERS}, and add --weights {path}"
        )
    options.require_code_allowed(f"{path.name} is a pickle, and loading one")
    module = torch.load(path, map_location="cpu", weights_only=False)
    if not isinstance(module, torch.nn.Module):
        raise InvalidInput(f"{path.name} holds a {type(module).__name__}, which is not a torch module")
    return read_module(module, options)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    import_extra("onnxscript", "torch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        yield


def _without_paths(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes stack traces, and with them the paths of this machine."""
    entries: list[Any] = [model.graph, *model.graph.node, *model.graph.value_info, *model.graph.initializer]
    for entry in entries:
        del entry.metadata_props[:]
        entry.ClearField("doc_string")
    return model


def _outputs(result: Any) -> dict[str, Any]:
    """A module's tensors by their keys or places."""
    tensor = import_torch().Tensor
    result = [result] if isinstance(result, tensor) else result
    entries = result.items() if isinstance(result, Mapping) else enumerate(result)
    return {str(key): value for key, value in entries if isinstance(value, tensor)}


def _pick(outputs: Mapping[str, Any], wanted: str | None) -> str:
    return choose({name: tuple(value.shape) for name, value in outputs.items()}, wanted, "output")


def _read_exported(program: Any, options: ReadOptions) -> Source:
    torch, module = import_torch(), program.module()
    (example, *others), keywords = program.example_inputs
    if others or keywords:
        raise InvalidInput("the exported program has several inputs, and only one image can be given")
    if any(node.args[-1] is True for node in program.graph.nodes if "dropout" in str(node.target)) or any(
        node.args[5] is True for node in program.graph.nodes if str(node.target) == "aten.batch_norm.default"
    ):
        raise InvalidInput("the program was exported in training mode; call model.eval() before torch.export.export")
    with torch.no_grad():
        outputs = _outputs(module(example))
    wanted = _pick(outputs, options.output)
    with _quietly():
        graph = torch.onnx.export(program, opset_version=OPSET).model_proto
    chosen = graph.graph.output.pop(list(outputs).index(wanted))
    graph.graph.output.insert(0, chosen)

    def reference(single: Array) -> Any:
        with torch.no_grad():  # Its guards may hold it to the example's batch size.
            batch = torch.from_numpy(single.repeat(len(example), axis=0))
            return _outputs(module(batch))[wanted].numpy()[:1]

    return Source("torch.export", _without_paths(graph), reference, layout="NCHW", size=tuple(example.shape[2:]))


def _example(module: Any, options: ReadOptions) -> Any:
    """A batch of two blank images, with the channels and axes of the module's first convolution."""
    torch = import_torch()
    convolutions = (torch.nn.Conv2d, torch.nn.Conv3d)
    first = next((child for child in module.modules() if isinstance(child, convolutions)), None)
    kernel = first.weight if first else next((weight for weight in module.parameters() if weight.ndim > 3), None)
    size = options.size_on(2 if kernel is None else kernel.ndim - 2)
    if not size:
        raise InvalidSettings("a torch module does not declare its input; give the size with a `resize=HxW` step")
    channels = first.in_channels if first else (1 if options.gray else 3) if kernel is None else kernel.shape[1]
    return torch.zeros(2, channels, *size)


def read_module(module: Any, options: ReadOptions) -> Source:
    torch = import_torch()
    module = copy.deepcopy(module.module if isinstance(module, torch.nn.DataParallel) else module).cpu().float().eval()
    scripted, segments = isinstance(module, torch.jit.ScriptModule), options.task.startswith("segment")
    recorded: dict[str, list[Any]] = defaultdict(list)

    def record(name: str, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            recorded[name].append(output.clone())  # The next layer may work in place.

    for name, child in () if scripted else list(module.named_modules())[1:]:
        if not segments or name == options.output:
            child.register_forward_hook(lambda _module, _inputs, output, name=name: record(name, output))

    def run(batch: Any) -> tuple[Any, dict[str, Any]]:
        recorded.clear()
        outputs = _outputs(module(batch))
        layers = {name: calls[0] for name, calls in recorded.items() if len(calls) == 1}
        recorded.clear()
        if options.output in layers and options.output not in outputs:
            return layers[options.output], layers
        return outputs[_pick(outputs, options.output)], layers

    class Tapped(torch.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, image: Any) -> tuple[Any, ...]:
            output, layers = run(image)
            return output.clone(), *layers.values()

    example = _example(module, options)
    with torch.no_grad():
        try:
            layers = {name: f"layer/{name}" for name in run(example[:1])[1]}
        except RuntimeError as error:
            raise InvalidInput(f"the module cannot run an input of {tuple(example.shape[1:])}: {error}") from None
    free = [0, *range(2, example.ndim)] if segments else [0]
    names = {"input_names": ["image"], "output_names": ["output", *layers.values()], "opset_version": OPSET}
    with _quietly():
        if scripted:  # Only the older exporter reads TorchScript.
            file, axes = io.BytesIO(), {"image": {axis: f"axis{axis}" for axis in free}}
            traced = torch.jit.trace(Tapped().eval(), example, check_trace=False)
            torch.onnx.export(traced, (example,), file, dynamic_axes=axes, dynamo=False, **names)
            graph = onnx.load_from_string(file.getvalue())
        else:
            shapes = [dict.fromkeys(free, torch.export.Dim.AUTO)]
            graph = torch.onnx.export(Tapped().eval(), (example,), dynamic_shapes=shapes, **names).model_proto

    def reference(batch: Array) -> Any:
        with torch.no_grad():
            return run(torch.from_numpy(batch.copy()))[0].numpy()

    source = Source("torch", _without_paths(graph), reference, layers, "NCHW", size=tuple(example.shape[2:]))
    return replace(source, format="TorchScript") if scripted else source
