"""Cats and dogs: a small CNN, then VGG16's features with a 10-unit MLP. See docs/recipes/cats_dogs.md."""

from recipe import arguments, convolutions, load_classes, tileloom, train

args = arguments(__doc__, "holds training_set and test_set", epochs=25, backbone="vgg16.tv_in1k", layer="features")
training, test, out = args.data / "training_set", args.data / "test_set", args.out


def network(layers):
    top = [layers.Flatten(), layers.Dropout(0.4), layers.Dense(2, "softmax")]
    return [layers.RandomFlip("horizontal"), *convolutions(16, 32, 64), *top]


pixels, ids, names = load_classes(training, "*.jpg", 50, "RGB")
source = train(network, pixels, ids, args.epochs, out / "cnn.keras")
described = ["--task", "classify", "--preprocess", "resize=50x50,rescale", "--labels", ",".join(names)]
tileloom("convert", source, *described, "--out", out / "cnn", "--force")
tileloom("evaluate", out / "cnn", test, "--out", out / "cnn-report")

backbone = ["--backbone", out / "backbone"]
tileloom("convert", f"timm:{args.backbone}", "--task", "embed", "--output", args.layer, "--out", backbone[1], "--force")
tileloom("fit", training, *backbone, "--head", "mlp", "--hidden", 10, "--out", out / "pets", "--force")
tileloom("evaluate", out / "pets", test, "--out", out / "report")
