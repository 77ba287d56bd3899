"""Cutting ONNX graphs."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx

from tileloom.wire.errors import InvalidInput


def needs(node: onnx.NodeProto) -> Iterator[str]:
    """The tensors that a node reads, those read inside its branches and loops included."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from needs(inner)
        yield from (output.name for output in attribute.g.output)


def _keep(entries: Any, wanted: set[str]) -> None:
    for index in reversed(range(len(entries))):
        if entries[index].name not in wanted:
            del entries[index]


def prune(model: onnx.ModelProto, outputs: Sequence[str]) -> None:
    """Make these tensors the graph's outputs, and drop whatever they do not need."""
    graph = model.graph
    wanted, made = set(outputs), {value.name for value in graph.input}
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if wanted.isdisjoint(node.output):
            del graph.node[index]
        else:
            wanted.update(name for name in needs(node) if name)
            made.update(node.output)
    if not made.issuperset(outputs):
        raise InvalidInput(f"the graph has no tensor named {min(set(outputs) - made)!r}")
    for entries in (graph.initializer, graph.input, graph.value_info):
        _keep(entries, wanted)
    _keep(graph.output, set(outputs))
    for name in outputs:
        if all(output.name != name for output in graph.output):
            graph.output.add().name = name  # onnxruntime works out the type.


def cut_at(graph: bytes, tensor: str) -> bytes:
    model = onnx.load_from_string(graph)
    prune(model, [tensor])
    return model.SerializeToString()
