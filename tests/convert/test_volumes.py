"""Networks with three spatial axes, and nnU-Net's results folders."""

import json

import numpy as np
import onnx
import pytest

from tileloom.client import InvalidInput, InvalidSettings
from tileloom.convert import convert
from tileloom.convert.graph import Runner
from tileloom.convert.readers import nnunet
from tileloom.core.model.folder import read_model
from toys import graph, make_model, normal

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = "orient=stored,zscore"


def unet(last=False, sides="8,8,8"):
    body = """a = Conv<pads=[2,2,2,2,2,2], dilations=[2,2,2]>(t, w1)
        p = MaxPool<kernel_shape=[2,2,2], strides=[2,2,2]>(a)
        u = ConvTranspose<strides=[2,2,2]>(p, w2)  z = Add(u, a)"""
    text = f"(float[N,1,{sides}] t) => (float[N,2,{sides}] z) {{ {body} }}"
    if last:
        text = f"""(float[N,{sides},1] x) => (float[N,{sides},2] y) {{
            t = Transpose<perm=[0,4,1,2,3]>(x)  {body}  y = Transpose<perm=[0,2,3,4,1]>(z) }}"""
    return graph(text, w1=normal(2, 1, 3, 3, 3), w2=normal(2, 2, 2, 2, 2))


@pytest.mark.parametrize("last", [False, True])
def test_a_3d_network_is_freed_and_sees_no_further_than_its_reach(tmp_path, last):
    manifest = make_model(tmp_path / "m", unet(last), "segment", STEPS, preset="monai").manifest
    assert (manifest.input.layout, manifest.input.size) == ("NDHWC" if last else "NCDHW", None)
    assert (manifest.tiling.tile, manifest.tiling.preset, manifest.whole.alignment) == ((8, 8, 8), "monai", 2)
    blank, runner = np.zeros((1, 1, 24, 24, 24), np.float32), Runner(unet(sides="D,H,W"))
    blank[..., 12, 12, 12] = 1
    touched = np.argwhere(runner.run({"t": blank})[0][0].any(axis=0))
    assert 2 < np.abs(touched - 12).max() <= manifest.whole.reach


@pytest.mark.parametrize(("tile", "stored"), [(16, (16, 16, 16)), ((8, 16, 4), (8, 16, 4)), (None, (64, 64, 64))])
def test_a_tile_has_a_side_for_each_axis(tmp_path, tile, stored):
    assert make_model(tmp_path / "m", unet(sides="D,H,W"), "segment", STEPS, tile=tile).manifest.tiling.tile == stored


@pytest.mark.parametrize(
    ("options", "message"),
    [({"preprocess": "zscore"}, "orient=RAS"), ({"tile": (8, 16)}, "3 spatial axes"), ({"task": "embed"}, "volumes")],
)
def test_what_a_3d_model_needs_is_named(tmp_path, options, message):
    with pytest.raises(InvalidSettings, match=message):
        make_model(tmp_path / "m", unet(), **{"task": "segment", "preprocess": STEPS, **options})


PLAN = nnunet._USUAL | {
    "patch_size": [8, 8, 8],
    "spacing": [2.5, 0.8, 0.8],
    "normalization_schemes": ["CTNormalization", "ZScoreNormalization"],
    "use_mask_for_norm": [False, True],
    "UNet_class_name": "PlainConvUNet",
    "UNet_base_num_features": 2,
    "unet_max_num_features": 4,
    "n_conv_per_stage_encoder": [1, 1],
    "n_conv_per_stage_decoder": [1],
    "pool_op_kernel_sizes": [[1, 1, 1], [1, 2, 2]],
    "conv_kernel_sizes": [[1, 3, 3], [3, 3, 3]],
}


def results_folder(folder, configuration="3d_fullres", **changes):
    torch = pytest.importorskip("torch")
    pytest.importorskip("dynamic_network_architectures")
    statistics = {"mean": 40.0, "std": 90.0, "percentile_00_5": -100.0, "percentile_99_5": 200.0}
    cascade = {"inherits_from": "3d_fullres", "previous_stage": "3d_lowres"}
    plans = {
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": [1, 0, 2],
        "foreground_intensity_properties_per_channel": {"0": statistics, "1": statistics},
        "configurations": {"3d_fullres": PLAN | changes, "3d_cascade_fullres": cascade},
    }
    labels = {"background": 0, "whole": [1, 2], "core": 2, "ignore": 3}
    networks = [nnunet._build(PLAN, 2, 2) for _ in range(2)]
    for index, network in enumerate(networks):
        (folder / f"fold_{index}").mkdir(parents=True)
        settings = {"init_args": {"configuration": configuration}, "inference_allowed_mirroring_axes": (0, 2)}
        checkpoint = {"network_weights": network.state_dict(), "_best_ema": np.float64(0.5), **settings}
        torch.save(checkpoint, folder / f"fold_{index}/checkpoint_final.pth")
    (folder / "plans.json").write_text(json.dumps(plans))
    (folder / "dataset.json").write_text(json.dumps({"labels": labels, "regions_class_order": [1, 2]}))
    return lambda batch: sum(network(torch.from_numpy(batch)) for network in networks).detach() / 2


def test_an_nnunet_folder_needs_no_options(cli, tmp_path):
    mean_of_folds = results_folder(tmp_path / "Dataset001/trainer__plans__3d_fullres")
    cli("convert", tmp_path / "Dataset001", "--out", tmp_path / "m")
    stored, batch = read_model(tmp_path / "m"), normal(1, 2, 8, 8, 8)
    manifest = stored.manifest
    assert ",".join(manifest.preprocess) == (
        "raw,orient=stored,axes=yzx,trim,clip=-100.0:200.0@1,normalize=40.0:90.0@1,zscore=filled@2,"
        "spacing=2.5/0.8/0.8:nnunet"
    )
    assert (manifest.labels, manifest.output.regions) == (("background", "whole", "core"), (1, 2))
    assert (manifest.tiling.preset, manifest.tiling.tta, manifest.tiling.mirror_axes) == ("nnunet", "flips", (0, 2))
    np.testing.assert_allclose(Runner(onnx.load(stored.path)).run_fixed(batch, None), mean_of_folds(batch), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"configuration": "3d_cascade_fullres"}, "3d_cascade_fullres is a cascade"),
        ({"resampling_fn_data": "resample_torch_fornnunet"}, "resample_torch_fornnunet"),
        ({"normalization_schemes": ["Mine", "Mine"]}, "normalise with Mine"),
        (
            {"architecture": {"network_class_name": "os.mkdir", "arch_kwargs": {}, "_kw_requires_import": []}},
            "os.mkdir",
        ),
    ],
)
def test_plans_that_cannot_be_reproduced_are_refused_by_name(tmp_path, changes, message):
    results_folder(tmp_path / "results", **changes)
    with pytest.raises(InvalidInput, match=message):
        convert(tmp_path / "results", tmp_path / "m")
