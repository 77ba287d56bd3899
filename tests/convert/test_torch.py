"""Sources that need torch: each way to save a module, and the libraries that build them."""

import argparse
import json
import os

import numpy as np
import pytest
from PIL import Image

from tileloom.client import Client, InvalidInput, InvalidSettings
from tileloom.convert import convert
from tileloom.convert.parity import noise_image
from tileloom.convert.readers.source import ReadOptions, import_torch
from tileloom.convert.readers.torch_builders import timm_steps
from tileloom.convert.readers.torch_weights import find_weights, load_weights
from tileloom.core.io.source import Pixels
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.server import embedded
from toys import noise, save

try:
    torch = import_torch()
except InvalidSettings:
    pytest.skip("needs the extra torch", allow_module_level=True)
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = noise(12, 12, 3)
BATCH = (IMAGE[None] / 255).astype(np.float32)
TENSOR = torch.from_numpy(BATCH).permute(0, 3, 1, 2)
STEPS = {"task": "classify", "preprocess": "resize=12x12,rescale"}


def call(folder, method, image, **options):
    with embedded(folder) as address, Client(address) as client:
        return getattr(client, method)(folder.name, image, **options)


def features(folder, layers):
    return [call(folder, "features", IMAGE, layer=layer).vector for layer in layers]


def network(seed=0, classes=2):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(400, classes)).eval()


def test_a_torch_module_and_its_layers(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(400, 2)
    )
    convert(module, tmp_path / "m", task="classify", preprocess="resize=12x12,rescale")
    assert module.training
    batch = torch.from_numpy(BATCH).permute(0, 3, 1, 2)
    for end, found in zip((1, 2, 5), features(tmp_path / "m", ["0", "1", "4"]), strict=True):
        np.testing.assert_allclose(found, module.eval()[:end](batch).detach().ravel(), atol=1e-5)
    assert b"site-packages" not in (tmp_path / "m/model.onnx").read_bytes()


def test_a_torch_module_that_squeezes_its_one_logit(tmp_path):
    class Squeezing(torch.nn.Linear):
        def forward(self, image):
            return super().forward(image.flatten(1)).squeeze()

    module = Squeezing(3 * 12 * 12, 1)
    convert(module, tmp_path / "m", task="classify", preprocess="resize=12x12,rescale")
    expected = module(torch.from_numpy(BATCH).permute(0, 3, 1, 2)).sigmoid().item()
    with embedded(tmp_path / "m") as address, Client(address) as client:
        assert client.classify("m", IMAGE).scores["1"] == pytest.approx(expected, abs=1e-5)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.mark.parametrize("way", ["plain", "parallel", "compiled", "lightning", "training", "legacy", "safetensors"])
def test_weights_are_found_however_they_were_saved_and_run_no_code(tmp_path, way):
    weights, path = network(1).state_dict(), tmp_path / f"w.{way}"
    settings = {"settings": argparse.Namespace(rate=np.float64(0.1)), "trap": Trap(tmp_path / "ran")}
    saved = {
        "parallel": prefixed("module.", weights),
        "compiled": prefixed("_orig_mod.", weights),
        "lightning": {"state_dict": prefixed("net.", weights) | {"loss.weight": torch.ones(2)}, **settings},
        "training": {"model": weights, "optimizer": torch.optim.SGD(network().parameters()).state_dict()},
        "legacy": {"model": weights, **settings},
    }.get(way, weights)
    if way == "safetensors":
        pytest.importorskip("safetensors.torch").save_file(weights, path)
    else:
        torch.save(saved, path, _use_new_zipfile_serialization=way != "legacy")
    module = network()
    load_weights(module, find_weights(module, ReadOptions("classify", path)), path)
    assert torch.equal(module(TENSOR), network(1)(TENSOR)) and not (tmp_path / "ran").exists()


def test_weights_that_are_ambiguous_or_of_another_network_are_refused(tmp_path):
    def load(saved, **options):
        torch.save(saved, path := tmp_path / "w.pt")
        module = network(9)
        load_weights(module, find_weights(module, ReadOptions("classify", path, **options)), path)
        return module

    both = {"model": network().state_dict(), "ema": network(1).state_dict()}
    with pytest.raises(InvalidSettings, match=r"--weights-prefix from: ema\., model\."):
        load(both)
    assert torch.equal(load(both, weights_prefix="ema")(TENSOR), network(1)(TENSOR))
    with pytest.raises(InvalidInput, match=r"3.weight has the shape \(5, 400\)"):
        load(network(classes=5).state_dict())
    with pytest.raises(InvalidInput, match=r"lacks 3\.weight"):
        load(network()[:2].state_dict())
    with pytest.raises(InvalidInput, match=r"no place for 3\.1\.weight"):
        load(network().state_dict() | {"3.1.weight": torch.ones(1)})
    with pytest.raises(InvalidSettings, match="py:MODULE_OR_FILE:CALLABLE"):
        convert(tmp_path / "w.pt", tmp_path / "m", **STEPS)


def test_a_python_file_with_several_weights_makes_an_ensemble(cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef build(classes):\n"
        "    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(400, classes))"
    )
    command = ("convert", f"py:{tmp_path}/net.py:build", "--args", '{"classes": 3}', "--task", "classify")
    command += ("--preprocess", "resize=12x12,rescale", "--out", tmp_path / "m")
    assert "random weights" in cli(*command, status=2).err
    for seed in (1, 2):
        torch.save(network(seed, 3).state_dict(), tmp_path / f"{seed}.pth")
        command += ("--weights", tmp_path / f"{seed}.pth")
    done = cli(*command, "--check", save(tmp_path / "a.png", noise(30, 20, 3)), "--json").json
    assert done["image_check"]["images"] == 1 and done["source"]["members"] == 2
    expected = sum(network(seed, 3)(TENSOR).softmax(1) for seed in (1, 2)) / 2
    assert call(tmp_path / "m", "classify", IMAGE).score == pytest.approx(expected.max().item(), abs=1e-5)


@pytest.mark.parametrize("way", ["script", "trace", "export", "pickle"])
def test_programs_convert_only_with_leave_to_run_code(tmp_path, way):
    module, path = network(), tmp_path / ("m.pt2" if way == "export" else "m.pt")
    if way == "export":
        torch.export.save(torch.export.export(module, (TENSOR.contiguous(),)), path)
    elif way == "pickle":
        torch.save(module, path)
    else:
        (torch.jit.script(module) if way == "script" else torch.jit.trace(module, TENSOR)).save(path)
    with pytest.raises(InvalidInput, match="--allow-code"):
        convert(path, tmp_path / "m", **STEPS)
    assert convert(path, tmp_path / "m", **STEPS, allow_code=True).manifest.input.batch is None
    np.testing.assert_allclose(features(tmp_path / "m", ["output"])[0], module(TENSOR).detach()[0], atol=1e-5)


class PaddingUNet(nn.Module):
    def __init__(self, up):
        super().__init__()
        self.down, self.up, self.out = nn.Conv2d(3, 2, 3, padding=1), up, nn.Conv2d(4, 2, 3, padding=1)

    def forward(self, image):
        fine = self.down(image)
        coarse = self.up(nn.functional.max_pool2d(fine, 2))
        rows, columns = fine.size(2) - coarse.size(2), fine.size(3) - coarse.size(3)
        coarse = nn.functional.pad(coarse, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.out(torch.cat([fine, coarse], 1))


def test_a_unet_that_pads_to_its_skip_connection_takes_whole_images(tmp_path):
    module, image = PaddingUNet(nn.ConvTranspose2d(2, 2, 2, 2)), noise(50, 38, 3)
    convert(module, tmp_path / "m", task="segment", preprocess="rescale", tile="whole")
    expected = module(torch.from_numpy(image / np.float32(255)).permute(2, 0, 1)[None]).softmax(1)[0, 1].detach()
    found = call(tmp_path / "m", "segment", image, probabilities=True).probabilities[..., 1]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("up", "reason"),
    [
        (nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), "uses align_corners"),
        (nn.Sequential(nn.GroupNorm(1, 2), nn.Upsample(scale_factor=2)), "statistics of the whole image"),
    ],
)
def test_a_refusal_of_whole_images_gives_the_true_reason(tmp_path, up, reason):
    with pytest.raises(InvalidSettings, match=reason):
        convert(PaddingUNet(up), tmp_path / "m", task="segment", preprocess="rescale", tile="whole")


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize(("size", "share"), [((32, 32), 0.875), ((32, 32), 1.15), ((24, 40), 0.9)])
def test_timms_steps_give_timms_pixels(mode, size, share):
    timm = pytest.importorskip("timm")
    config = {"input_size": (3, *size), "crop_pct": share, "crop_mode": mode, "interpolation": "bicubic"}
    config |= {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4)}
    for image in (noise(61, 90, 3), noise(77, 50, 3)):
        expected = timm.data.create_transform(**config)(Image.fromarray(image)).permute(1, 2, 0)
        np.testing.assert_allclose(Preprocessor(timm_steps(config), 3)(Pixels(image)), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_a_librarys_network_with_the_users_weights_and_class_count(tmp_path, source):
    timm, models = pytest.importorskip("timm"), pytest.importorskip("torchvision.models")
    if source.startswith("timm"):
        model = timm.create_model("test_resnet", num_classes=3)
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        model, transform = models.squeezenet1_1(num_classes=3), models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    torch.save(model.eval().state_dict(), tmp_path / "w.pth")
    assert convert(source, tmp_path / "m", task="classify", weights=tmp_path / "w.pth").files.own_pipeline
    image = noise_image(300, 211, 3, 9)
    expected = model(transform(Image.fromarray(image))[None]).softmax(1).max().item()
    assert call(tmp_path / "m", "classify", image).score == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def checkpoint(tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    names = {0: "crane", 1: "bee, honeybee", 2: "crane"}
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=names)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "hf")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875).save_pretrained(tmp_path / "hf")
    return tmp_path / "hf"


@pytest.mark.slow
def test_a_transformers_folder_brings_its_steps_and_labels(checkpoint, tmp_path):
    done = convert(f"hf:{checkpoint}", tmp_path / "m", task="classify")
    assert done.manifest.labels == ("crane (0)", "bee, honeybee", "crane (2)")
    assert done.manifest.preprocess[:2] == ("resize-short=36:bicubic-torch", "crop=32x32:floor")
    assert done.files.own_pipeline and done.files.difference < 1e-3


@pytest.mark.slow
def test_steps_that_differ_from_the_sources_pipeline_are_found_out(checkpoint, tmp_path, monkeypatch):
    settings = json.loads((checkpoint / "preprocessor_config.json").read_text())
    steps = ["resize-short=36:bicubic", "crop=32x32", "rescale", f"normalize={settings['image_mean'][0]}:0.5"]
    monkeypatch.setattr("tileloom.convert.readers.huggingface.processor_steps", lambda _: steps)
    with pytest.raises(InvalidInput, match="do not give the pixels"):
        convert(checkpoint, tmp_path / "m", task="classify")


@pytest.mark.slow
def test_timm_with_its_own_preprocessing_and_labels(data, tmp_path):
    path = data / "cats_dogs/test_set/cats/cat.4005.jpg"
    assert convert("timm:resnet18.a1_in1k", tmp_path / "m", task="classify", check=[path]).files.difference < 1e-4
    label = call(tmp_path / "m", "classify", path).label
    assert "cat" in label or "tabby" in label
