"""Traffic signs: a dense network on grey pixels, then a CNN with augmentation. See docs/recipes/signs.md."""

import numpy as np
from PIL import Image

from recipe import arguments, convolutions, jitter, load_classes, tileloom, train

args = arguments(__doc__, "BelgiumTSC, with Training and Testing", epochs=16)
training, test, out = args.data / "Training", args.data / "Testing", args.out
rng = np.random.default_rng(0)


def weathered(picture):
    """As if seen from farther away, in other light."""
    side, size = int(rng.integers(16, 41)), picture.shape[:2]
    image = Image.fromarray((picture * 255).round().astype(np.uint8))
    image = image.resize((side, side), Image.Resampling.BILINEAR).resize(size, Image.Resampling.BILINEAR)
    return (np.asarray(image) / 255) ** rng.uniform(0.6, 1.5) * rng.uniform(0.85, 1.15, 3)


def dense(layers):
    return [layers.Flatten(), layers.Dense(128, "relu"), layers.Dense(len(names), "softmax")]


def cnn(layers):
    # The pictures have a margin around the sign, and come in every brightness and contrast.
    even = [layers.CenterCrop(32, 32), layers.LayerNormalization(axis=(1, 2, 3), center=False, scale=False)]
    # With a few pictures of each sign, averaging over positions generalises better than flattening.
    top = [layers.GlobalAveragePooling2D(), layers.Dropout(0.2), layers.Dense(len(names), "softmax")]
    return [*jitter(0.04, 0.08, 0.15), *even, *convolutions(24, 48, 96, depth=2), *top]


def score(source, side, report):
    # The folders' names are zero-padded class numbers, so the model needs no labels.
    steps = f"resize={side}x{side},rescale"  # Pillow's resizing, as in training.
    tileloom("convert", source, "--task", "classify", "--preprocess", steps, "--out", out / source.stem, "--force")
    tileloom("evaluate", out / source.stem, test, "--out", out / report)


pixels, ids, names = load_classes(training, "*.ppm", 28, "L")
score(train(dense, pixels, ids, 10 * args.epochs, out / "dense.keras"), 28, "dense-report")

pixels, ids, names = load_classes(training, "*.ppm", 40, "RGB")
pixels = np.float32([*pixels, *(weathered(picture) for _ in range(9) for picture in pixels)])
smoothed = 0.9 * np.eye(len(names))[np.tile(ids, 10)] + 0.1 / len(names)
score(train(cnn, pixels, smoothed, args.epochs, out / "cnn.keras", "categorical_crossentropy"), 40, "report")
