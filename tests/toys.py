"""Tiny generated models and image files."""

import io

import numpy as np
import onnx
import onnx.parser
from PIL import Image

from tileloom.convert import convert


def graph(text, opset=17, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}]> g {text}')
    for name, value in weights.items():
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def make_model(folder, model, task, preprocess="rescale", **options):
    folder.parent.mkdir(parents=True, exist_ok=True)
    source = folder.with_suffix(".onnx")
    onnx.save(model, source)
    return convert(source, folder, task=task, preprocess=preprocess, **options)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def encode(image, file_format="PNG", **options):
    buffer = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(buffer, file_format, **options)
    return buffer.getvalue()


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def paletted(ids, colours):
    image = Image.fromarray(np.asarray(ids, np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).tobytes())
    return image


def flat_colour(*rgb, side=8):
    return np.full((side, side, 3), rgb, np.uint8)


def identity():
    """The probability of class 1 is the grey level."""
    return graph("(float[N,1,H,W] x) => (float[N,1,H,W] y) { y = Identity(x) }")


def convolution(classes=2):
    text = f"(float[N,1,16,16] x) => (float[N,{classes},16,16] y) {{ y = Conv<pads=[1,1,1,1]>(x, w) }}"
    return graph(text, w=normal(classes, 1, 3, 3))


def channel_means(bias=0.0):
    """Logits that grow with the mean of red, green and blue."""
    text = """(float[N,3,8,8] x) => (float[N,3] y) {
        maps = Relu(x)  pooled = GlobalAveragePool(maps)  flat = Flatten(pooled)  y = Gemm(flat, w, b) }"""
    return graph(text, w=8 * np.eye(3), b=np.full(3, bias))


def write_models(root):
    colours = ["red", "green", "blue"]
    make_model(root / "identity", identity(), "segment", tile=16, labels=["background", "thing"])
    make_model(root / "shrinking", identity(), "segment", "resize=32x32,rescale", tile=16)
    make_model(root / "conv", convolution(), "segment")
    brightest = graph("(float[N,H,W,3] x) => (float[N,H,W,3] y) { y = Mul(x, k) }", k=10.0)
    make_model(root / "brightest", brightest, "segment", tile=16, labels=colours)
    make_model(root / "colour", channel_means(), "classify", labels=colours)
    make_model(root / "numbered", channel_means(), "classify")
    make_model(root / "colours", channel_means(-4.0), "multilabel", labels=colours)
    unit = graph(
        """(float[N,1,8,8] x) => (float[N,1] y) {
        p = GlobalAveragePool(x)  f = Flatten(p)  z = Gemm(f, w, b)  y = Sigmoid(z) }""",
        w=[[8.0]],
        b=[-4.0],
    )
    make_model(root / "bright", unit, "classify", labels=["dark", "bright"])
    make_model(root / "pixels", graph("(float[N,8,8] x) => (float[N,64] y) { y = Flatten(x) }"), "embed", "none")
    # NaN for a black picture, which none of the converter's probes is.
    text = "(float[N,1,8,8] x) => (float[N,1,8,8] y) { m = GlobalMaxPool(x) r = Div(x, m) y = Sigmoid(r) }"
    make_model(root / "fragile", graph(text), "segment")
    text = "(float[N,1,8,8] x) => (float[N,64] y) { m = GlobalMaxPool(x) r = Div(x, m) y = Flatten(r) }"
    make_model(root / "fragile-classifier", graph(text), "classify", activation="softmax")
