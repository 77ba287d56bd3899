"""Segmentation data sets as they are stored: annotation files, a file for each channel, and volumes."""

import json
import locale
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tileloom.client import InvalidSettings
from toys import graph, make_model, noise, save

IDS = np.zeros((30, 50), np.uint8)
IDS[4:26, 5:45], IDS[10:14, 20:30] = 1, 2


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli, address):
    return lambda *arguments, **options: cli(*arguments, "--server", address, "--json", **options)


def runs(mask, order="F"):
    edges = np.flatnonzero(np.diff(np.pad(mask.ravel(order), 1).astype(int))) + 1
    edges[1::2] -= edges[::2]
    return " ".join(map(str, edges))


def test_coco(run):
    rle = pytest.importorskip("pycocotools.mask").encode(np.asfortranarray(IDS == 2))
    save(Path("masks/a.png"), IDS), save(Path("masks/b.png"), IDS * 0)
    coco = {
        "images": [{"id": n, "file_name": f"val/{s}.jpg", "height": 30, "width": 50} for n, s in enumerate("ab")],
        "categories": [{"id": 7, "name": "cup"}, {"id": 3, "name": "Dinner_plate"}, {"id": 9, "name": "unused"}],
        "annotations": [
            {"image_id": 0, "category_id": 7, "segmentation": rle | {"counts": rle["counts"].decode()}},
            {"image_id": 0, "category_id": 3, "segmentation": [[5, 4, 45, 4, 45, 26, 5, 26]]},
        ],
    }
    Path("coco.json").write_text(json.dumps(coco))
    call = ("score", "masks", "--truth", "coco.json", "--labels")
    assert run(*call, "background,dinner plate,cup").json["metrics"]["iou"] == 1
    assert "--label-map" in run(*call, "a,b,c", status=2).err
    assert run(*call, "a,b,c", "--label-map", "0=a,3=b,7=c").json["metrics"]["iou"] == 1
    Path("masks/b.png").unlink()
    assert run(*call, "background,dinner plate,cup", status=1).json["failed"][0]["item"] == "val/b.jpg"


@pytest.mark.parametrize(
    "table",
    [
        "ImageId,ClassId,EncodedPixels\na.jpg,1,{0}\na.jpg,2,{1}\nb.jpg,1,\n",
        "ImageId_ClassId,EncodedPixels\na.jpg_1,{0}\na.jpg_2,{1}\nb.jpg_1,-1\n",
        "id,class,segmentation\na,plate,{0}\na,cup,{1}\nb,cup,\n",
    ],
)
def test_run_lengths(run, table):
    save(Path("masks/a.png"), IDS), save(Path("masks/b.png"), IDS * 0)
    call = ("score", "masks", "--truth", "t.csv", "--labels", "background,plate,cup")
    Path("t.csv").write_text(table.format(runs(IDS == 1), runs(IDS == 2)))
    assert run(*call).json["metrics"]["iou"] == 1
    Path("t.csv").write_text(table.format(runs(IDS == 1, "C"), runs(IDS == 2, "C")))
    assert "--rle-order" in run(*call, status=1).json["failed"][0]["error"]
    assert run(*call, "--rle-order", "rows").json["metrics"]["iou"] == 1


def test_arrays_as_truth_and_nnunets_first_channel(run):
    Path("labels").mkdir()
    for case in range(2):
        save(Path(f"images/case_00{case}_0000.png"), noise(9, 9, seed=case))
        np.save(f"labels/case_00{case}.npy", noise(9, 9, seed=case) > 127)
    assert run("evaluate", "identity", "images", "--truth", "labels").json["metrics"]["f1"] == 1


def test_a_file_for_each_channel(run):
    for case in ("a", "b"):
        image = np.eye(3, dtype=np.uint8)[noise(9, 9, seed=ord(case)) % 3] * 255
        save(Path(f"labels/{case}.png"), image.argmax(axis=2).astype(np.uint8))
        for channel in range(3):
            save(Path(f"images/{case}_000{channel}.png"), image[..., channel])
            save(Path(f"film/{case}_000{channel}.png"), image)
    Path("set.csv").write_text(
        "image_2,image_0,image_1,mask\nimages/a_0002.png,images/a_0000.png,images/a_0001.png,labels/a.png"
    )
    assert run("evaluate", "brightest", "images", "--truth", "labels").json["metrics"]["iou"] == 1
    assert run("evaluate", "brightest", "set.csv").json["metrics"]["iou"] == 1
    assert len(run("segment", "brightest", "film", "--out", "frames").json) == 6
    Path("images/b_0001.png").unlink()
    done, failed = run("segment", "brightest", "images", "--out", "masks", status=1).json
    assert (done["mask"], "b_0001.png" in failed["error"]) == ("masks/a.png", True)


def test_groups_and_columns_reach_the_report(run):
    for case in range(6):
        save(Path(f"masks/{case}.png"), noise(9, 9, seed=case) > 127)
        save(Path(f"truth/{case}_gt.png"), noise(9, 9, seed=case // 2) > 127)
    Path("g.csv").write_text("image,patient,site\n" + "".join(f"{n}.jpg,{n // 2},{'ab'[n % 2]}\n" for n in range(6)))
    report = run("score", "masks", "--truth", "truth", "--groups", "g.csv", "--by", "site").json
    assert [row["group"] for row in report["per_item"]] == list("001122")
    assert {entry["value"]: entry["count"] for entry in report["slices"]["site"]} == {"a": 3, "b": 3}


def test_a_volumes_outputs_lie_on_its_grid_and_score_as_evaluate_does(run):
    nibabel = pytest.importorskip("nibabel")
    values, affine = noise(20, 18, 5), np.diag([-0.5, 0.7, 3, 1])
    for folder in ("images", "labels"):
        Path(folder).mkdir()
    nibabel.save(nibabel.Nifti1Image(values, affine), "images/case_1.nii.gz")
    truth = nibabel.as_closest_canonical(nibabel.Nifti1Image((values > 100).astype(np.uint8), affine))
    nibabel.save(truth, "labels/case_1.nii")
    for _ in range(2):
        (row,) = run(
            "segment", "identity", "images", "--out", "masks", "--probabilities", "--overlay", "--threshold", 0.7
        ).json
    mask = nibabel.load("masks/case_1.nii.gz")
    np.testing.assert_allclose(mask.affine, affine, atol=1e-6)
    np.testing.assert_array_equal(mask.get_fdata(), values / 255 >= 0.7)
    assert Image.open(row["overlay"]).mode == "RGB"
    direct = run("evaluate", "identity", "images", "--truth", "labels", "--threshold", 0.7).json
    assert run("score", "masks", "--truth", "labels").json["metrics"] == direct["metrics"]


def test_a_dicom_series_is_one_case(run):
    sitk = pytest.importorskip("SimpleITK")
    Path("scans/patient.7").mkdir(parents=True)
    writer, chosen_locale = sitk.ImageFileWriter(), locale.setlocale(locale.LC_ALL)
    writer.KeepOriginalImageUIDOn(), writer.SetImageIO("GDCMImageIO")
    for index in range(3):
        image = sitk.GetImageFromArray(np.full((1, 8, 8), 255 * (index == 1), np.uint8))
        tags = {"0008|0060": "CT", "0020|000e": "1.2.3", "0020|0032": f"0\\0\\{index}", "0020|0037": "1\\0\\0\\0\\1\\0"}
        for key, value in tags.items():
            image.SetMetaData(key, value)
        writer.SetFileName(f"scans/patient.7/IM{(index + 1) % 3}")
        writer.Execute(image)
    locale.setlocale(locale.LC_ALL, chosen_locale)  # The writer leaves it at "C".
    (row,) = run("segment", "identity", "scans", "--out", "masks").json
    assert (row["item"], row["mask"]) == ("scans/patient.7", "masks/patient.7.nii.gz")
    assert sitk.GetArrayFromImage(sitk.ReadImage(row["mask"])).mean(axis=(1, 2)).tolist() == [0, 1, 0]


def test_small_components_are_removed(run):
    image = np.zeros((20, 20), np.uint8)
    image[:4, :4], image[8:11, 8:11], image[18, 18] = 255, 255, 255
    save(Path("a.png"), image)
    for options, pixels in ((["--min-size", 2], 25), (["--largest"], 16), ([], 26)):
        run("segment", "identity", "a.png", "--out", "masks", *options)
        assert np.asarray(Image.open("masks/a.png")).sum() == pixels


def test_overlapping_classes_are_saved_as_channels(cli):
    tifffile = pytest.importorskip("tifffile")
    model = graph("(float[N,1,H,W] x) => (float[N,2,H,W] y) { z = Sub(x, k) y = Sigmoid(z) }", k=[[[0.3]], [[0.7]]])
    make_model(Path("model"), model, "segment-multilabel", tile=16, labels=["organ", "tumour"])
    image = save(Path("images/a.png"), noise(20, 24)) and noise(20, 24) / 255
    cli("segment", "model", "images", "--out", "masks", "--overlay", "--probabilities")
    np.testing.assert_array_equal(tifffile.imread("masks/a.tif"), [image >= 0.3, image >= 0.7])
    assert cli("evaluate", "model", "images", "--truth", "masks/*.tif", "--json").json["metrics"]["f1"] == 1
    saved = cli("score", "masks", "--truth", "masks/*.tif", "--task", "segment-multilabel", "--json").json
    assert saved["metrics"]["f1"] == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pairs.csv", "first,second,same\nAl/Al_0001.png,Al/Al_0002.png,1\nAl/Al_0001.png,Bo/Bo_0001.png,0\n"),
        ("pairs.txt", "1\t1\nAl\t1\t2\nAl\t1\tBo\t1\n"),
    ],
)
def test_a_list_of_pairs(run, name, text):
    for seed, file in ((0, "Al/Al_0001"), (0, "Al/Al_0002"), (1, "Bo/Bo_0001"), (2, "Cy/Cy_0001")):
        save(Path(f"faces/{file}.png"), noise(8, 8, seed=seed))
    Path(name).write_text(text)
    report = run("evaluate", "pixels", "faces", "--pairs", name).json
    assert (report["count"], report["metrics"]["roc_auc"]) == (3, 1)


def test_a_saved_mask_is_what_its_extension_says(client):
    result = client.segment("identity", noise(9, 9))
    for name, read in {"m.npy": np.load, "m.tif": Image.open, "m.gif": Image.open, "m.png": Image.open}.items():
        result.save(name)
        np.testing.assert_array_equal(read(name), result.mask)
    assert Image.open("m.tif").format == "TIFF"
    with pytest.raises(InvalidSettings, match="saved as"):
        result.save("m.jpg")
