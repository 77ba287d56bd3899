"""Three labels for each digit: odd, even, multiple of three. See docs/recipes/digits.md."""

import gzip

import numpy as np
from PIL import Image

from recipe import arguments, convolutions, jitter, tileloom, train

args = arguments(__doc__, "holds mnist_5k.csv.gz and MNIST's two t10k files", epochs=30)
out, labels = args.out, "odd,even,multiple of three"


def units(digits):
    return np.column_stack([digits % 2 == 1, digits % 2 == 0, digits % 3 == 0]).astype(int)


def read_idx(name, header):
    return np.frombuffer(gzip.decompress((args.data / name).read_bytes()), np.uint8, offset=header)


def network(layers):
    top = [layers.Flatten(), layers.Dropout(0.4), layers.Dense(128, "relu"), layers.Dense(3, "sigmoid")]
    return [*jitter(), *convolutions(24, 48, 96), *top]


# The test digits become ordinary files, with a table of their truth.
(out / "test").mkdir(parents=True, exist_ok=True)
for index, image in enumerate(read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)):
    Image.fromarray(image).save(out / f"test/{index}.png")
rows = [f"{index}.png,{a},{b},{c}" for index, (a, b, c) in enumerate(units(read_idx("t10k-labels-idx1-ubyte.gz", 8)))]
(out / "truth.csv").write_text("\n".join([f"file,{labels}", *rows]))

table = np.loadtxt(args.data / "mnist_5k.csv.gz", np.float32, delimiter=",")
pixels, model = table[:, :-1].reshape(-1, 28, 28, 1) / 255, out / "digits"
source = train(network, pixels, units(table[:, -1]), args.epochs, out / "digits.keras", "binary_crossentropy")
tileloom(
    "convert", source, "--task", "multilabel", "--preprocess", "rescale", "--labels", labels, "--out", model, "--force"
)
tileloom("evaluate", model, out / "test", "--truth", out / "truth.csv", "--out", out / "report")
tileloom("features", model, out / "test", "--layer", "output", "--out", out / "outputs.npz")
