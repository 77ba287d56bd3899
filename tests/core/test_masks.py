"""Masks as users have them."""

import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from tileloom.client import Example, InvalidInput, InvalidSettings
from tileloom.core.io.label_maps import map_labels, parse_label_map
from tileloom.core.io.masks import read_mask
from tileloom.core.limits import Limits
from toys import encode, noise, paletted

Y, X = np.mgrid[:64, :64]
DISC = (np.hypot(Y - 30, X - 28) < 15).astype(np.uint8)
THREE = (X // 22).astype(np.uint8)


def read(data, classes=2, ignore=None):
    return read_mask(data, "mask", classes, Limits(), None, ignore)


def tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


INVERTED = np.outer([1, 1, 1], np.arange(255, -1, -1))
BINARY_FORMS = {
    "tifffile's bool": lambda ids: tiff(ids > 0),
    "imagej white is zero": lambda ids: tiff(ids * 255, imagej=True, photometric="miniswhite"),
    "imagej inverted table": lambda ids: tiff(ids * 255, imagej=True, colormap=(INVERTED * 256).astype(np.uint16)),
    "pgm of two levels": lambda ids: b"P5 64 64 1 " + ids.tobytes(),
    "0/1": lambda ids: encode(ids),
    "0/255": lambda ids: encode(ids * 255),
    "0/1 gif": lambda ids: encode(ids, "GIF"),
    "0/255 gif": lambda ids: encode(ids * 255, "GIF"),
    "1-bit": lambda ids: encode(ids > 0),
    "1-bit tiff": lambda ids: encode(ids > 0, "TIFF", compression="group4"),
    "rgb": lambda ids: encode(np.dstack([ids * 255] * 3)),
    "rgb 0/1": lambda ids: encode(np.dstack([ids] * 3)),
    "red": lambda ids: encode(np.dstack([ids * 200, ids * 0, ids * 0])),
    "rgba": lambda ids: encode(Image.fromarray(ids * 255).convert("RGBA")),
    "near black and white": lambda ids: encode(paletted(ids, [(4, 2, 4), (252, 254, 252)]), "GIF"),
    "coloured palette": lambda ids: encode(paletted(ids, [(0, 0, 90), (128, 0, 0)])),
    "16-bit": lambda ids: encode(ids.astype(np.uint16) * 65535),
    "16-bit 0/1": lambda ids: encode(ids.astype(np.uint16)),
    "float": lambda ids: encode(ids.astype(np.float32), "TIFF"),
    "int64 array": lambda ids: ids.astype(np.int64),
}


@pytest.mark.parametrize("form", BINARY_FORMS)
@pytest.mark.parametrize("ids", [DISC, DISC * 0, DISC * 0 + 1], ids=["disc", "black", "white"])
def test_every_form_of_a_binary_mask_gives_the_same_ids(form, ids):
    mask = read(BINARY_FORMS[form](ids))
    np.testing.assert_array_equal(mask.ids, ids)
    assert not mask.cut


def test_a_mask_painted_on_a_transparent_layer():
    np.testing.assert_array_equal(read(encode(np.dstack([DISC * 0] * 3 + [DISC * 255]))).ids, DISC)


@pytest.mark.parametrize("radius", [None, 0.6, 3])
def test_jpeg_and_soft_masks_are_cut_and_the_report_says_so(client, radius):
    image = Image.fromarray(DISC * 255)
    data = encode(image.filter(ImageFilter.GaussianBlur(radius))) if radius else encode(image, "JPEG")
    report = client.evaluate("identity", [Example(DISC * 255, data)]).data
    assert report["metrics"]["f1"] > 0.97
    assert "cut at half range" in report["notes"][0]


@pytest.mark.parametrize(
    ("data", "values"),
    [
        (encode(np.array([0, 1, 255], np.uint8)[THREE]), "0, 1, 255"),
        (encode(np.array([0, 1, 255], np.uint8)[THREE], "GIF"), "0, 1, 255"),
        (encode(np.array([0, 128, 255], np.uint8)[THREE]), "0, 128, 255"),
        (encode(np.array([0, 128, 255], np.uint8)[THREE], "JPEG"), "JPEG"),
        (encode(np.array([0, 50, 100, 150, 200, 255], np.uint8)[X // 11]), "0, 50, 100"),
        (encode(np.array([1, 255], np.uint8)[DISC]), "1, 255"),
        (encode(DISC, "JPEG"), "0, 1.*JPEG"),
        (encode(THREE), "0, 1, 2"),
        (encode(noise(64, 64)), "and 244 more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_ambiguous_binary_mask_is_an_error_that_lists_its_values(data, values):
    with pytest.raises(InvalidInput, match=values):
        read(data)


@pytest.mark.parametrize("classes", [2, 3])
def test_ids_are_kept_and_the_ignored_value_is_left_out(classes):
    ids = np.where(DISC, 255, THREE % classes).astype(np.uint8)
    greys = np.pad([[0] * 3, [120] * 3, [250] * 3], ((0, 253), (0, 0)), constant_values=60)
    for data in (encode(ids), encode(ids, "GIF"), encode(paletted(ids, noise(256, 3))), encode(paletted(ids, greys))):
        mask = read(data, classes, ignore=255)
        np.testing.assert_array_equal(mask.ids, np.where(DISC, 0, ids))
        np.testing.assert_array_equal(mask.ignored, DISC)


def test_an_id_that_the_model_lacks_is_an_error():
    with pytest.raises(InvalidInput, match=r"0, 3, 6.*ids 0 to 2"):
        read(encode(paletted(THREE * 3, noise(256, 3))), classes=3)
    with pytest.raises(InvalidInput, match="colours"):
        read(encode(np.eye(3, dtype=np.uint8)[THREE] * 255), classes=3)


@pytest.mark.parametrize("full", [1, 255])
def test_one_hot_channels_are_not_taken_for_transparency(full):
    with pytest.raises(InvalidInput, match="4 channels"):
        read(np.eye(4, dtype=np.uint8)[X // 16] * full, classes=4)


def test_a_mask_of_another_size_is_never_resized(client):
    report = client.evaluate("identity", [Example(DISC, DISC[:60]), Example(prediction=DISC, truth=DISC)])
    assert "64 wide, 60 high, but its image is 64 wide, 64 high" in report.failed[0]["error"]
    assert "has no image" in report.failed[1]["error"]


def test_scores_outside_the_unit_range_are_refused(client):
    examples = [Example(prediction=scores, truth=DISC) for scores in (DISC * 8.0 - 4, DISC * np.nan)]
    errors = [row["error"] for row in client.evaluate(None, examples, task="segment", labels=["a", "b"]).failed]
    assert "from -4 to 4" in errors[0] and "NaN" in errors[1]


def mapped(data, text, labels=("sky", "road", "car"), ignore=None):
    """Class ids, with -1 where ignored."""
    mask = read_mask(data, "mask", len(labels), Limits(), None, ignore, parse_label_map(text, labels))
    return mask.ids if mask.ignored is None else np.where(mask.ignored, -1, mask.ids.astype(int))


@pytest.mark.parametrize(
    "data",
    [
        encode(paletted(DISC, [(255, 255, 255), (0, 0, 0)])),
        encode(paletted(DISC, [(255, 0, 0), (0, 0, 0)]), "GIF"),
        encode(paletted(DISC * 255, INVERTED.T)),
        tiff(DISC > 0, metadata=None),
        tiff(DISC * 255, photometric="miniswhite", metadata=None),
    ],
    ids=["white first", "red first", "imagej's png", "fax", "white is zero"],
)
def test_values_and_colours_that_disagree_are_asked_about_and_the_advice_works(data):
    with pytest.raises(InvalidInput, match="disagree") as refusal:
        read(data)
    by_values, by_colours = str(refusal.value).split("'")[1::2]
    np.testing.assert_array_equal(mapped(data, by_values, ["a", "b"]), DISC)
    np.testing.assert_array_equal(mapped(data, by_colours, ["a", "b"]), 1 - DISC)


COLOURS = np.array([(128, 128, 128), (128, 64, 128), (0, 0, 142)], np.uint8)
CVAT = "\ufeff# label:color_rgb:parts:actions\r\nsky:128,128,128::\r\nroad:128,64,128::\r\ncar:0,0,142::\r\n"


@pytest.mark.parametrize(
    "text", ["#808080=sky, #804080=road,#00008E=2", CVAT, "128 128 128\tsky\n128 64 128\t\troad\n0 0 142 car"]
)
def test_colours_are_mapped(text):
    for image in (COLOURS[THREE], paletted(2 - THREE, COLOURS[::-1]), Image.fromarray(COLOURS[THREE]).convert("RGBA")):
        np.testing.assert_array_equal(mapped(encode(image), text), THREE)
    assert map_labels(CVAT) == ("sky", "road", "car")


@pytest.mark.parametrize(
    ("values", "text", "expected"),
    [
        ([23, 7, 4], "7=road,23=sky,26=car,*=ignore", [0, 1, -1]),
        ([0, 1, 3], "0=ignore\n# The rest count from 1.\n1..3=0..2", [-1, 0, 2]),
        ([0, 26001, 26002], "0=sky,26000..26999=car", [0, 2, 2]),
        ([0, -5, 2**30], "0=sky,*=car", [0, 2, 2]),
    ],
)
def test_values_are_mapped(values, text, expected):
    stored = np.array(values)[THREE]
    forms = [stored, stored * 1.0, tiff(stored.astype(np.int32))]
    if max(values) < 256:
        grey = stored.astype(np.uint8)
        forms += [
            encode(grey),
            encode(grey, "GIF"),
            encode(np.dstack([grey] * 3)),
            encode(paletted(grey, noise(256, 3))),
        ]
    for data in forms:
        np.testing.assert_array_equal(mapped(data, text), np.array(expected)[THREE])


def test_a_gif_whose_colours_were_renumbered_is_not_read_by_index():
    ids = np.where(DISC, 2, 0)
    compacted = encode(paletted(ids, COLOURS), "GIF")
    assert np.asarray(Image.open(io.BytesIO(compacted))).max() == 1
    with pytest.raises(InvalidInput, match="label-map"):
        read(compacted, classes=3)
    with pytest.raises(InvalidInput, match="label map"):
        mapped(compacted, "0=sky,1=road,2=car")
    np.testing.assert_array_equal(mapped(compacted, CVAT), ids)
    np.testing.assert_array_equal(read(encode(paletted(ids, COLOURS), "GIF", optimize=False), classes=3).ids, ids)


def test_several_values_and_classes_can_be_ignored():
    stored = np.array([1, 254, 255], np.uint8)[THREE]
    np.testing.assert_array_equal(read(stored, 3, ignore=[254, 255]).ignored, THREE > 0)
    np.testing.assert_array_equal(mapped(stored, "1=car,254=sky", ignore=[0, 255]), np.where(THREE, -1, 2))


def test_a_mask_that_its_map_does_not_fit_is_an_error():
    for data, text, message in (
        (THREE, "0=sky,1=road", "holds 2, which"),
        (encode(COLOURS[THREE]), "#808080=sky", "#00008e, #804080"),
        (encode(COLOURS[THREE]), "1=road,*=sky", "names only numbers"),
        (encode(COLOURS[THREE], "JPEG"), "#808080=sky,*=road", "with loss"),
        (THREE / 2, "0=sky,*=road", "whole numbers"),
        (encode(paletted(DISC, [(1, 1, 1), (0, 0, 0)])), "0=sky,1=road", "fits both"),
    ):
        with pytest.raises(InvalidInput, match=message):
            mapped(data, text)


@pytest.mark.parametrize(
    "text", ["", "sky", "0=cloud", "0=3", "0=sky,0=car", "#fff=sky", "1..3=0..1", "0..999999999=sky"]
)
def test_a_wrong_map_is_refused(text):
    with pytest.raises(InvalidSettings, match="label map"):
        parse_label_map(text, ["sky", "road", "car"])
