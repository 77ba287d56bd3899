"""What the recipes share: their arguments, running tileloom, and a small Keras CNN."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image


def arguments(description, data, **options):
    """The data folder, --out, and one option for each default given."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=data)
    parser.add_argument("--out", type=Path, default=Path("out") / Path(sys.argv[0]).stem)
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help="default: %(default)s")
    return parser.parse_args()


def tileloom(*words):
    """Show a command, and run it."""
    words = list(map(str, words))
    print(f"\n$ tileloom {shlex.join(words)}", flush=True)
    status = subprocess.run([sys.executable, "-m", "tileloom.client.cli", *words], check=False).returncode
    if status:
        sys.exit(status)


def load_classes(folder, pattern, side, mode):
    """Pixels in 0..1, class ids and class names, resized as the step `resize=SIDExSIDE` does."""
    names = sorted(path.name for path in folder.iterdir() if path.is_dir())
    paths = sorted(folder.glob(f"*/{pattern}"))
    images = [Image.open(path).convert(mode).resize((side, side), Image.Resampling.BILINEAR) for path in paths]
    pixels = np.reshape(images, (len(paths), side, side, -1)).astype(np.float32) / 255
    return pixels, np.array([names.index(path.parent.name) for path in paths]), names


def convolutions(*widths, depth=1):
    """For each width, so many convolutions and then a pooling."""
    from keras import layers

    stack = []
    for width in widths:
        for _ in range(depth):
            stack += [layers.Conv2D(width, 3, padding="same", use_bias=False)]
            stack += [layers.BatchNormalization(momentum=0.9), layers.ReLU()]
        stack.append(layers.MaxPooling2D())
    return stack


def jitter(turn=0.03, shift=0.08, zoom=0.12):
    """Augmentation layers, which do nothing once training is over."""
    from keras import layers

    return [layers.RandomRotation(turn), layers.RandomTranslation(shift, shift), layers.RandomZoom(zoom)]


def train(build, pixels, targets, epochs, path, loss="sparse_categorical_crossentropy"):
    """Train the layers that `build` gives, from a fixed seed, and save them as a .keras file."""
    import keras

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input(pixels.shape[1:]), *build(keras.layers)])
    rate = keras.optimizers.schedules.CosineDecay(2e-3, epochs * -(-len(pixels) // 32))
    model.compile(keras.optimizers.Adam(rate), loss)
    print(f"\nTraining {path.name} for {epochs} epochs", flush=True)
    model.fit(pixels, targets, epochs=epochs, batch_size=32, verbose=0)
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
    return path
