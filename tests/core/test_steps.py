"""The preprocessing steps, and the scale that pixels enter them on."""

import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.transforms.resampling import resample
from tileloom.core.transforms.resizing import resize
from tileloom.wire.errors import InvalidInput, InvalidSettings, LimitExceeded
from toys import encode, noise, normal

GREY, COLOUR = noise(12, 20), noise(12, 20, 3)
TWELVE_BITS = np.array([[0, 2000, 4095]])
STANDARDISED = (COLOUR / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]


def prepare(data, steps="none", channels=3, **options):
    return Preprocessor(steps.split(","), channels, **options).read(LazyImage(data, Limits()))


def test_steps_give_their_stated_values():
    pixel = np.array([[[10, 100, 200]]], np.uint8)
    assert prepare(pixel, "gray", 1).item() == pytest.approx(84.49)
    assert prepare(pixel, "gamma=2").ravel().tolist() == [50, 159, 225]
    assert prepare(pixel, "minmax").ravel() == pytest.approx([0, 255 * 90 / 190, 255])
    assert prepare(pixel, "keras-vgg").ravel() == pytest.approx([96.061, -16.779, -113.68])
    assert prepare(pixel, "imagenet")[0, 0, 0] == pytest.approx((10 / 255 - 0.485) / 0.229)
    assert prepare(pixel, "bands=3/1", 2).ravel().tolist() == [200, 10]
    assert prepare(pixel, "clip=20:50@1,rescale=400@3").ravel().tolist() == [20, 100, 0.5]
    assert (prepare(np.full((5, 5), 77, np.uint8), "minmax,rescale") == 0).all()


@pytest.mark.parametrize("dtype", ["uint16", "int16", "int32", "float64"])
@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("raw", [0, 2000, 4095]),
        ("raw,normalize=1000:500", [-2, 2, 6.19]),
        ("rescale=4095", [0, 2000 / 4095, 1]),
        ("clip=100:3000", [100, 2000, 3000]),
        ("window=1000:3000", [0, 0.5, 1]),
        ("percentile=25:50", [0, 1, 1]),
        ("zscore", (TWELVE_BITS[0] - TWELVE_BITS.mean()) / TWELVE_BITS.std()),
        ("zscore=nonzero", [0, -1, 1]),
    ],
)
def test_stored_values_mean_the_same_in_every_type(dtype, steps, expected):
    assert prepare(TWELVE_BITS.astype(dtype), steps, 1).ravel() == pytest.approx(expected, abs=1e-6)


def test_statistics_are_for_each_channel_and_a_flat_one_becomes_zero():
    bands = np.dstack([normal(12, 20) * 50 + 900, np.full((12, 20), 7)])
    scores, stretched = prepare(bands, "zscore", 2), prepare(bands, "percentile=10:90", 2)
    assert [*scores.mean(axis=(0, 1)), *scores.std(axis=(0, 1))] == pytest.approx([0, 0, 1, 0], abs=1e-5)
    assert (stretched == 1).mean(axis=(0, 1)).tolist() == [0.1, 0]
    ring = np.pad([[9, 9, 9], [9, 0, 9], [9, 9, 9]], 1)
    assert prepare(ring, "zscore=filled", 1)[2, :3, 0] == pytest.approx([0, 8**-0.5, -(8**0.5)])


@pytest.mark.parametrize(
    "steps", ["rescale", "imagenet", "keras-vgg", "8bit", "minmax", "clahe", "gamma=1.2", "gray,resize=7x9,rescale"]
)
def test_a_photograph_gives_the_same_at_8_and_16_bits(steps):
    for pixels in (GREY, COLOUR, COLOUR // 20):
        shallow, deep = (cv2.imencode(".png", p)[1].tobytes() for p in (pixels, pixels.astype(np.uint16) * 257))
        np.testing.assert_array_equal(prepare(shallow, steps), prepare(deep, steps))


@pytest.mark.parametrize(
    ("values", "steps", "advice"),
    [
        (TWELVE_BITS.astype(np.uint16), "rescale", "rescale=4095"),
        (TWELVE_BITS.astype(np.int16), "imagenet", "rescale=4095"),
        (TWELVE_BITS.astype(np.uint16) * 4, "clahe", "rescale=16383"),
        (TWELVE_BITS.astype(np.int16) - 1000, "none", "window=LOW:HIGH"),
        (GREY.astype(np.uint16) * 257, "none", "`raw`.*`8bit`"),
        (GREY.astype(np.uint16), "normalize=127.5:127.5", "`raw`.*`8bit`"),
        *((COLOUR / 255, steps, r"within 0\.\.1") for steps in ("none", "rescale", "keras-vgg", "normalize=0:255")),
        *((STANDARDISED, steps, "normalised already") for steps in ("none", "imagenet", "normalize=0.5:0.5")),
        (np.abs(STANDARDISED), "imagenet", "normalised already"),
        (COLOUR / 127.5 - 1, "rescale", "normalised already"),
        (COLOUR - [103.939, 116.779, 123.68], "keras-vgg", "normalised already"),
        (TWELVE_BITS * 1.0, "rescale", "rescale=MAX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_scale_in_doubt_is_refused_with_the_steps_that_settle_it(values, steps, advice):
    with pytest.raises(InvalidInput, match=advice):
        prepare(values, steps)
    np.testing.assert_allclose(prepare(values, "raw")[..., 0], np.atleast_3d(values)[..., 0], rtol=1e-6)


def test_arrays_on_the_usual_scale_pass_whatever_their_type():
    for values in (COLOUR.astype(int), COLOUR.astype(np.float16), COLOUR * 1.1 - 12, COLOUR * 0.0):
        np.testing.assert_allclose(prepare(values, "rescale"), values.astype(float) / 255, atol=1e-6)
    np.testing.assert_allclose(prepare(COLOUR / 255, "normalize=0.5:0.5"), COLOUR / 127.5 - 1, atol=1e-6)
    np.testing.assert_allclose(prepare(GREY / 255, "minmax,rescale"), prepare(GREY, "minmax,rescale"), atol=1e-6)


@pytest.mark.parametrize(("steps", "channels"), [("gray,rescale", 1), ("rescale", 3)])
def test_an_array_with_its_channels_first_is_told_where_they_go(steps, channels):
    with pytest.raises(InvalidInput, match="moveaxis"):
        prepare(np.moveaxis(COLOUR, 2, 0), steps, channels)


def test_a_folder_of_format_1_keeps_its_scale():
    for values, steps, expected in (
        (TWELVE_BITS.astype(np.uint16), "none", TWELVE_BITS / 257),
        (TWELVE_BITS.astype(np.uint16), "rescale", TWELVE_BITS / 65535),
        (TWELVE_BITS.astype(np.int16), "normalize=40:400", (TWELVE_BITS - 40) / 400),
        (TWELVE_BITS * 1.0, "rescale", TWELVE_BITS / 255),
        (GREY / 255, "none", GREY / 255),
    ):
        np.testing.assert_allclose(prepare(values, steps, 1, manifest_format=1)[..., 0], expected, rtol=1e-5)
    with pytest.raises(InvalidInput, match="normalised already"):
        prepare(STANDARDISED, "imagenet", manifest_format=1)


def test_eight_bit_pixels_stay_eight_bit_until_the_affine():
    preprocess = Preprocessor(["resize=6x10", "imagenet"], 3)
    pixels = preprocess.read_before_affine(LazyImage(encode(COLOUR), Limits()))
    assert pixels.dtype == np.uint8
    scale, offset = preprocess.affine
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(pixels * scale + offset, expected, atol=1e-6)


def test_opencvs_methods_do_not_antialias():
    stripes = np.tile(np.array([0, 200, 200, 0], np.uint8), (8, 4))
    for method, level in (("linear", 200), ("area", 100), ("nearest-floor", 0), ("cubic:float", 237.5)):
        assert (prepare(encode(stripes), f"resize=2x4:{method}") == level).all()
    assert prepare(stripes, "resize=2x4")[0, 1, 0] == 100
    pair = np.array([[0, 1]], np.uint8)
    assert prepare(encode(pair), "resize=1x1:bilinear:float", 1) == prepare(pair, "resize=1:linear:float", 1) == 0.5


def test_sizes_crops_and_padding():
    for step, size in (("resize-short=6", (6, 10)), ("resize-fit=9x9", (5, 9)), ("resize-cover=9x9", (9, 15))):
        assert prepare(COLOUR, step).shape[:2] == Preprocessor([step], 3).output_size((12, 20), Limits()) == size
    np.testing.assert_array_equal(prepare(COLOUR, "crop=9x4"), COLOUR[2:11, 8:12])
    np.testing.assert_array_equal(prepare(COLOUR, "crop=9x4:floor"), COLOUR[1:10, 8:12])
    padded = prepare(COLOUR, "pad=15x4:1/2/3,crop=15x4")
    np.testing.assert_array_equal(padded[1:13], COLOUR[:, 8:12])
    assert (padded[[0, 13, 14]] == [1, 2, 3]).all()
    with pytest.raises(LimitExceeded, match=r"resize-short.*--max-pixels"):
        Preprocessor(["resize-short=256", "crop=224x224"], 3).output_size((1, 60_000), Limits())


@given(st.tuples(*[st.integers(1, 70)] * 4))
def test_the_way_back_from_a_padded_resize_is_pillows_bilinear(sides):
    size, (height, width) = sides[:2], sides[2:]
    steps = [f"resize={height}x{width}", f"pad={height + 5}x{width + 2}"]
    inverse = Preprocessor(steps, 1).prepare(LazyImage(noise(*size), Limits()))[1]
    scores = restored = normal(*inverse.size)
    for index, axis in enumerate(inverse.axes):
        restored = resample(restored, axis.weights(), index)
    np.testing.assert_allclose(inverse.restore(restored), resize(scores[2:-3, 1:-1, None], size)[..., 0], atol=1e-5)


WRONG = """sharpen resize resize=4:smooth gamma=0 normalize=1:0 normalize=1/2:1 rescale,clahe rescale=0 bands=0
    window=5:5 percentile=1:101 zscore@4 gray@1 orient=RAA axes=zy spacing=1
    rescale,imagenet window=0:9,imagenet rescale,raw"""


@pytest.mark.parametrize("steps", WRONG.split())
def test_wrong_steps_are_refused(steps):
    with pytest.raises(InvalidSettings):
        Preprocessor(steps.split(","), 3)


@pytest.mark.parametrize(
    "steps", ["minmax", "gray,minmax,clahe", "percentile=1:99", "resize=600x600:linear:float,zscore"]
)
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_the_estimate_of_memory_is_near_the_peak(steps, factor):
    preprocess, image = Preprocessor(steps.split(","), 3), LazyImage(noise(400, 400, 3) * factor, Limits())
    preprocess.prepare(image)  # The first use imports libraries.
    tracemalloc.start()
    preprocess.prepare(image)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.8 < preprocess.host_bytes(image) / peak < 3
