"""Keras 1, which no maintained library loads. Needs no TensorFlow."""

from pathlib import Path
from typing import Any

import numpy as np

from tileloom.convert.readers.keras1_layers import LAYERS, Layer, Value
from tileloom.convert.readers.source import OPSET, ReadOptions, Source, choose
from tileloom.core.model.builder import Builder
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput, InvalidSettings, listing

Config = dict[str, Any]
_INPUT = "image"


def _entries(model: Config) -> list[Config]:
    config = model["config"]
    return list(config if isinstance(config, list) else config["layers"])


def _read_weights(path: Path) -> list[tuple[str, list[Array]]]:
    """The name and weights of each layer that has any, in the model's order."""
    import h5py

    with h5py.File(path, "r") as file:
        root = file.get("model_weights", file)
        groups = [
            (name.decode() if isinstance(name, bytes) else name, root[name]) for name in root.attrs["layer_names"]
        ]
        found = [(name, [group[w][()] for w in group.attrs["weight_names"]]) for name, group in groups]
    return [(name, arrays) for name, arrays in found if arrays]


def _assign_weights(layers: list[Config], stored: list[tuple[str, list[Array]]]) -> dict[str, list[Array]]:
    """By order, as Keras does: a script that builds its model twice saves other names than its JSON has."""
    takers = [entry["config"]["name"] for entry in layers if LAYERS[entry["class_name"]].has_weights]
    if len(takers) != len(stored):
        raise InvalidInput(f"the architecture has {len(takers)} layers with weights, but the file has {len(stored)}")
    if {name for name, _ in stored} == set(takers):
        return dict(stored)
    return {name: arrays for name, (_, arrays) in zip(takers, stored, strict=True)}


class _Network:
    def __init__(self, model: Config, weights: Path, options: ReadOptions) -> None:
        self._entries = _entries(model)
        unknown = {
            f"{e['class_name']} ({e.get('name') or e['config']['name']})"
            for e in self._entries
            if e["class_name"] not in LAYERS
        }
        if unknown:
            raise InvalidInput(f"cannot convert the Keras 1 layers {listing(sorted(unknown))}")
        self._weights = _assign_weights(self._entries, _read_weights(weights))
        configs = [entry["config"] for entry in self._entries]
        # The file does not record its back end, but "th" was Theano's order, and Theano flips its kernels.
        self.theano = any(config.get("dim_ordering") == "th" for config in configs)
        self._sequential = model["class_name"] == "Sequential"
        inputs = {c["name"]: tuple(c["batch_input_shape"]) for c in configs if c.get("batch_input_shape")}
        if self._sequential:
            inputs, outputs = dict(list(inputs.items())[:1]), [configs[-1]["name"]]
        else:
            inputs = {name: inputs[name] for name, *_ in model["config"]["input_layers"]}
            outputs = [name for name, *_ in model["config"]["output_layers"]]
        if len(inputs) != 1:
            raise InvalidInput(f"the model has the inputs {listing(inputs.items())}, and only one image can be given")
        self.shape = inputs[choose(inputs, options.input, "input")][1:]
        self.outputs = outputs

    def trace(self, batch: Array) -> tuple[Builder, dict[str, Value]]:
        """Run the network in NumPy, and write down the same steps as ONNX."""
        builder, last = Builder(), Value(_INPUT, batch)
        values: dict[str, Value] = {}
        for entry in self._entries:
            name, calls = entry["config"]["name"], entry.get("inbound_nodes", [])
            if len(calls) > 1:
                raise InvalidInput(f"cannot convert the Keras 1 layer {name}, which is used more than once")
            inputs = [values[source] for source, *_ in calls[0]] if calls else [last]
            layer = Layer(builder, entry["config"], self._weights.get(name, []), self.theano)
            try:
                values[name] = last = LAYERS[entry["class_name"]].apply(layer, *inputs)
            except ValueError as error:
                raise InvalidInput(
                    f"cannot convert the Keras 1 layer {name} ({entry['class_name']}): {error}"
                ) from None
        return builder, values


def read_keras1(model: Config, weights: Path, options: ReadOptions) -> Source:
    network = _Network(model, weights, options)
    sides = iter(options.size or ())
    probe = [side or next(sides, 0) for side in network.shape]
    if 0 in probe:
        raise InvalidSettings("the model takes any size; give one with --tile, or a `resize` step")
    builder, values = network.trace(np.zeros((1, *probe), np.float32))
    shapes = {name: values[name].array.shape[1:] for name in network.outputs}
    output = options.output if options.output in values else choose(shapes, options.output, "output")
    return Source(
        "Keras 1 on Theano" if network.theano else "Keras 1 on TensorFlow",
        builder.model(_INPUT, ("N", *network.shape), values[output].tensor, OPSET),
        lambda batch: network.trace(batch)[1][output].array,
        {name: value.tensor for name, value in values.items() if value.tensor != _INPUT},
        "NCHW" if network.theano else "NHWC",
    )
