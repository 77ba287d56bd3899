"""Fitting a head, and storing it with its backbone as one model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from tileloom.convert.conversion import Conversion
from tileloom.convert.graph import Runner, extend
from tileloom.convert.head_graph import add_head
from tileloom.core.decision import Rule
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.model.builder import Builder
from tileloom.core.model.features import add_features
from tileloom.core.model.folder import GRAPH_FILE, check_destination, read_model, write_model
from tileloom.core.model.graphs import prune
from tileloom.core.model.manifest import Layer, Manifest, build_manifest
from tileloom.core.model.tensors import to_classes, to_input
from tileloom.core.types import Array
from tileloom.wire.errors import InvalidInput
from tileloom.wire.settings import FeatureSettings, HeadSettings

_CHECKED_IMAGES = 8
_TOLERANCE = 2e-3


def fit(
    backbone: Path,
    out: Path,
    images: Sequence[Path],
    features: Array,
    truth: Sequence[Sequence[str]],
    *,
    labels: Sequence[str],
    multilabel: bool,
    head: HeadSettings,
    extraction: FeatureSettings,
    threshold: float | None = None,
    far: float | None = None,
    seed: int = 0,
) -> Conversion:
    """Fit on the backbone's features for these images, and write the model. With `far`, it knows impostors."""
    from tileloom.core.heads.training import Trainer

    check_destination(out, True, [backbone / GRAPH_FILE])
    matrix = np.array([[label in names for label in labels] for names in truth])
    trainer = Trainer(features, matrix, labels, head, Rule.settle(multilabel, len(labels), threshold, None), seed)
    threshold = trainer.impostor_threshold(far) if far else threshold
    fitted = trainer.fit_all()

    stored = read_model(backbone)
    base, model = stored.manifest, onnx.load(stored.path)
    layer = base.all_layers[extraction.layer or base.default_layer]
    prune(model, [layer.tensor])
    builder = Builder(f"head_{stored.version[:6]}/")
    vector = add_features(builder, layer, extraction)
    output, kind = add_head(builder, vector, fitted, matches=bool(far))
    extend(model, builder, output)

    picked = np.unique(np.linspace(0, len(images) - 1, _CHECKED_IMAGES).astype(int))
    batch = _prepare(base, [images[index] for index in picked])
    raw = Runner(model).run_fixed(batch, base.input.batch)
    made = {name for node in model.graph.node for name in node.output}
    layers = {name: entry for name, entry in base.layers.items() if entry.tensor in made}
    source = {"name": stored.name, "format": f"{head.head} head", "pictures": len(images)}
    manifest = build_manifest(
        {
            "format": base.format,
            "quantized": base.quantized,
            "task": "multilabel" if multilabel else "classify",
            "labels": labels,
            "preprocess": base.preprocess,
            "threshold": threshold,
            "input": base.input,
            "output": {"name": output, "layout": "NC", "kind": kind, "channels": raw.shape[1]},
            "source": source | ({"far": far} if far else {}),
            "layers": layers | {"head_input": Layer(tensor=vector, shape=features.shape[1:])},
            "feature_layer": "head_input",
        }
    )
    expected = (fitted.matches if far else fitted.probabilities)(features[picked])
    difference = float(np.abs(to_classes(raw, manifest) - expected).max())
    if not difference <= _TOLERANCE:
        raise InvalidInput(f"the stored model differs from the fitted head by {difference:.3g}")
    write_model(out, manifest, model)
    return Conversion(out, manifest, difference)


def _prepare(manifest: Manifest, images: Sequence[Path]) -> Array:
    preprocess, limits = manifest.preprocessor(), Limits.from_environment()
    return to_input(
        np.stack([preprocess.read(LazyImage(path.read_bytes(), limits)) for path in images]), manifest.input
    )
