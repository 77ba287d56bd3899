"""Several converted models as one graph, which averages their probabilities."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, helper

from tileloom.convert.graph import extend
from tileloom.core.model.builder import Builder
from tileloom.core.model.manifest import Manifest, build_manifest
from tileloom.wire.errors import InvalidSettings


def _shared(model: onnx.ModelProto, manifest: Manifest) -> dict[str, object]:
    """What the members of an ensemble must agree on."""
    return {
        "inputs": manifest.input.model_dump(exclude={"name"}),
        "outputs": manifest.output.model_dump(exclude={"name", "kind"}),
        "labels": manifest.labels,
        "preprocessing": manifest.preprocess,
        "ONNX opsets": next(entry.version for entry in model.opset_import if not entry.domain),
    }


def _add_probabilities(builder: Builder, tensor: str, manifest: Manifest) -> str:
    output = manifest.output
    axis = output.layout.index("C")
    if output.kind == "logits":
        independent = manifest.multilabel or output.channels == 1
        return builder.add("Sigmoid", tensor) if independent else builder.add("Softmax", tensor, axis=axis)
    if output.kind == "scores":
        return builder.add("Div", tensor, builder.add("ReduceSum", tensor, np.array([axis])))
    return tensor


def join(members: Sequence[tuple[onnx.ModelProto, Manifest]]) -> tuple[onnx.ModelProto, Manifest]:
    (first, manifest), *others = members
    for (what, own), other in ((pair, other) for other in others for pair in _shared(first, manifest).items()):
        if (found := _shared(*other)[what]) != own:
            raise InvalidSettings(f"the models of an ensemble must have the same {what}; got {own} and {found}")
    model = helper.make_model(
        helper.make_graph([], "ensemble", first.graph.input, []),
        opset_imports=list({entry.domain: entry for graph, _ in members for entry in graph.opset_import}.values()),
        ir_version=max(graph.ir_version for graph, _ in members),
    )
    builder, terms = Builder("ensemble/"), []
    for index, (member, own) in enumerate(members):
        graph = compose.add_prefix_graph(member.graph, f"member{index}/")
        model.graph.node.extend(
            [helper.make_node("Identity", [manifest.input.name], [graph.input[0].name]), *graph.node]
        )
        model.graph.initializer.extend(graph.initializer)
        maps = builder.cast(graph.output[0].name, "float32")
        terms.append(_add_probabilities(builder, maps, own))
    extend(model, builder, output := builder.add("Mean", *terms))
    fields = manifest.model_dump(exclude={"layers", "feature_layer"})
    fields["output"] |= {"name": output, "kind": "probabilities"}
    if wholes := [own.whole for _, own in members if own.whole]:
        fields["whole"] = next((whole for whole in wholes if whole.refusal), None) or {
            "reach": max(whole.reach or 0 for whole in wholes),
            "alignment": int(np.lcm.reduce([whole.alignment for whole in wholes])),
        }
    return model, build_manifest(fields)
