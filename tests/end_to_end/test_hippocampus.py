"""A MONAI network on twelve MR volumes, against MONAI's own figures. It runs when TILELOOM_DATA names the data."""

import numpy as np
import pytest
from pytest import approx

from tileloom.convert import convert

nibabel = pytest.importorskip("nibabel")


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    pytest.importorskip("monai")
    return convert(
        "py:monai.networks.nets:UNet",
        tmp_path_factory.mktemp("real") / "hippocampus",
        args=[3, 1, 3, [8, 16, 32, 64], [2, 2, 2]],
        weights=data / "models/hippocampus-monai/model_weights.pth",
        task="segment",
        preprocess="orient=RAS,minmax,normalize=127.5:127.5",
        tile=(48, 64, 48),
        preset="monai",
    ).folder


@pytest.mark.parametrize(
    ("tiling", "dice"),
    [
        ((), [0.7641, 0.7937]),
        (("--tile", 32, "--stride", 16, "--blend", "gaussian"), [0.5294, 0.5677]),
        (("--tile", 32, "--stride", 24), [0.3809, 0.4061]),
    ],
)
def test_the_mean_dice_is_monais(cli, data, model, tiling, dice):
    root = data / "volumes/hippocampus"
    report = cli("evaluate", model, root / "images", "--truth", root / "labels", *tiling, "--json").json
    assert [entry["mean_dice"] for entry in report["per_class"][1:]] == approx(dice, abs=1e-4)


def test_a_copy_in_any_orientation_gives_the_same_mask_on_its_own_grid(cli, data, model, tmp_path):
    original = nibabel.load(min((data / "volumes/hippocampus/images").iterdir()))
    (tmp_path / "in").mkdir()
    for codes in ("RAS", "LPS", "PIL", "SRA", "ILP"):
        turn = nibabel.orientations.ornt_transform(
            nibabel.io_orientation(original.affine), nibabel.orientations.axcodes2ornt(codes)
        )
        nibabel.save(original.as_reoriented(turn), tmp_path / f"in/{codes}.nii.gz")
    cli("segment", model, tmp_path / "in", "--tile", 32, "--out", tmp_path / "masks")
    expected = np.asarray(nibabel.load(tmp_path / "masks/RAS.nii.gz").dataobj)
    assert set(np.unique(expected)) == {0, 1, 2}
    for path in (tmp_path / "in").iterdir():
        mask = nibabel.load(tmp_path / "masks" / path.name)
        np.testing.assert_allclose(mask.affine, nibabel.load(path).affine)
        np.testing.assert_array_equal(nibabel.as_closest_canonical(mask).dataobj, expected)
