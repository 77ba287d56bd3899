"""Images as users have them."""

import io
import struct
import zlib

import cv2
import grpc
import numpy as np
import pytest
from PIL import Image

from tileloom.client import InvalidInput, InvalidSettings, LimitExceeded
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.v1 import types_pb2, vision_pb2, vision_pb2_grpc
from toys import encode, noise

GREY, COLOUR = noise(12, 20), noise(12, 20, 3)


def decode(data, channels=3):
    return LazyImage(data, Limits()).decode(channels).values


def prepare(data, steps="none", channels=3):
    return Preprocessor(steps.split(","), channels).read(LazyImage(data, Limits()))


def orientation(value):
    exif = Image.Exif()
    exif[0x0112] = value
    return exif


@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "BMP", "GIF", "WEBP", "PPM"])
def test_lossless_formats_give_their_pixels(file_format):
    np.testing.assert_array_equal(prepare(encode(GREY, file_format, lossless=True), channels=1)[..., 0], GREY)


def test_text_pnm():
    assert decode(b"P2\n# note\n2 1\n255\n7 200\n").ravel().tolist() == [7, 200]
    assert decode(b"P3\n1 1\n255\n1 2 3\n").ravel().tolist() == [1, 2, 3]
    assert decode(b"P1\n2 1\n0 1\n").ravel().tolist() == [255, 0]


@pytest.mark.parametrize("file_format", ["EPS", "ICO", "TGA", "PCX", "JPEG2000"])
def test_no_other_decoder_is_reachable(file_format):
    with pytest.raises(InvalidInput, match="not a PNG"):
        decode(encode(noise(16, 16, 3), file_format))


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_suits_both_kinds_of_model(mode, channels):
    pixels = np.where(GREY > 128, 255, 0).astype(np.uint8)
    found = prepare(encode(Image.fromarray(pixels).convert(mode), "TIFF"), channels=channels)
    np.testing.assert_array_equal(found, np.dstack([pixels] * channels))


def test_transparency_is_laid_over_white():
    pixels = np.array([[[0, 0, 0, 0], [0, 0, 0, 255], [0, 255, 0, 51]]], np.uint8)
    assert decode(encode(pixels)).tolist() == [[[255] * 3, [0] * 3, [204, 255, 204]]]
    assert decode(pixels[:, :2]).tolist() == [[[255] * 3, [0] * 3]]
    with pytest.raises(InvalidInput, match="bands=1/2/3"):
        prepare(pixels)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_sixteen_bits_keep_their_levels(suffix):
    levels = np.array([[0, 1, 256, 32768, 65535]], np.uint16)
    for pixels in (levels, np.dstack([levels] * 3))[: 1 if suffix == ".pgm" else 2]:
        data = cv2.imencode(suffix, pixels)[1].tobytes()
        np.testing.assert_array_equal(prepare(data, "raw")[..., 0], levels)
        np.testing.assert_allclose(prepare(data, "8bit")[..., 0], levels / 257, rtol=1e-6)


def test_floats_keep_their_values_unless_they_are_ambiguous():
    values = np.array([[-3.5, 0.25, 1000]], np.float32)
    np.testing.assert_array_equal(prepare(encode(values, "TIFF"), "raw", 1)[..., 0], values)
    unit = (GREY / 255).astype(np.float32)
    for steps in ("rescale", "clahe,minmax", "keras-vgg"):
        with pytest.raises(InvalidInput, match=r"within 0\.\.1"):
            prepare(unit, steps)
    np.testing.assert_allclose(prepare(unit, "minmax,rescale"), prepare(GREY, "minmax,rescale"), atol=1e-6)
    with pytest.raises(InvalidInput, match="NaN"):
        decode(np.array([[np.nan]]))


STEPS = "gray rgb bgr resize=7x9 resize=30x9:bicubic resize=5x5:nearest resize-short=8 crop=6x6 minmax clahe"


@pytest.mark.parametrize("step", [*STEPS.split(), "gamma=1.2", "rescale", "normalize=9:2", "imagenet", "keras-vgg"])
def test_eight_and_sixteen_bits_agree_under_every_step(step):
    for pixels in (GREY, COLOUR):
        shallow, deep = (cv2.imencode(".png", p)[1].tobytes() for p in (pixels, pixels.astype(np.uint16) * 257))
        np.testing.assert_array_equal(prepare(shallow, step), prepare(deep, f"8bit,{step}"))


def test_steps_give_their_stated_values():
    pixel = np.array([[[10, 100, 200]]], np.uint8)
    assert prepare(pixel, "gray", 1).item() == pytest.approx(84.49)
    assert prepare(pixel, "gamma=2").ravel().tolist() == [50, 159, 225]
    assert prepare(pixel, "minmax").ravel() == pytest.approx([0, 255 * 90 / 190, 255])
    assert prepare(pixel, "keras-vgg").ravel() == pytest.approx([96.061, -16.779, -113.68])
    assert prepare(pixel, "imagenet")[0, 0, 0] == pytest.approx((10 / 255 - 0.485) / 0.229)
    assert prepare(COLOUR, "resize-short=6").shape == (6, 10, 3)
    np.testing.assert_array_equal(prepare(COLOUR, "crop=2x4"), COLOUR[5:7, 8:12])
    assert (prepare(np.full((5, 5), 77, np.uint8), "minmax,rescale") == 0).all()


def test_eight_bit_pixels_stay_eight_bit_until_the_affine():
    preprocess = Preprocessor(["resize=6x10", "imagenet"], 3)
    pixels = preprocess.read_before_affine(LazyImage(encode(COLOUR), Limits()))
    assert pixels.dtype == np.uint8
    scale, offset = preprocess.affine
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(pixels * scale + offset, expected, atol=1e-6)


@pytest.mark.parametrize("steps", ["sharpen", "resize", "gamma=0", "normalize=1:0", "normalize=1/2:1", "rescale,clahe"])
def test_wrong_steps_are_refused(steps):
    with pytest.raises(InvalidSettings):
        Preprocessor(steps.split(","), 3)


@pytest.mark.parametrize("file_format", ["JPEG", "TIFF", "WEBP", "PNG"])
def test_orientation_is_followed_once(client, file_format):
    stored = np.zeros((16, 32), np.uint8)
    stored[:8, :16] = 255
    data = encode(stored, file_format, exif=orientation(6), quality=100) if file_format != "TIFF" else None
    data = data or encode(stored, "TIFF", exif=orientation(6))
    for source in (data, Image.open(io.BytesIO(data))):
        np.testing.assert_array_equal(client.segment("identity", source).mask, np.rot90(stored, -1) > 0)


@pytest.mark.parametrize("file_format", ["TIFF", "GIF", "WEBP", "PNG"])
def test_a_stack_is_refused_with_its_count(file_format):
    pages = [Image.fromarray(noise(8, 8, seed=seed)) for seed in range(3)]
    with pytest.raises(InvalidInput, match="stack of 3"):
        decode(encode(pages[0], file_format, save_all=True, append_images=pages[1:]))


def test_a_phones_second_picture_is_passed_over():
    data = encode(COLOUR, "MPO", save_all=True, append_images=[Image.new("RGB", (5, 5))])
    np.testing.assert_array_equal(decode(data), decode(encode(COLOUR, "JPEG")))


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "TIFF", "BMP", "GIF", "WEBP", "PPM"])
def test_a_truncated_file_fails(file_format):
    data = encode(noise(64, 64, 3), file_format)
    with pytest.raises(InvalidInput, match="damaged"):
        decode(data[: len(data) // 2])


def png_claiming(width, height):
    """Only the header is sound, so a refusal that names a limit was made before any decoding."""
    data = bytearray(encode(GREY))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("model", "size", "options", "message"),
    [
        ("identity", (50_000, 50_000), {}, "150,000,000.*--max-pixels"),
        ("identity", (13_000, 13_000), {}, "150,000,000.*--max-pixels"),
        ("identity", (3504, 2336), {"stride": 1}, "4,000,000.*--max-tiles"),
        ("identity", (10, 10), {"tile": 10**6}, "--max-pixels"),
        ("brightest", (12_200, 12_200), {"probabilities": True, "tile": 256}, None),
    ],
)
def test_too_much_work_is_refused_from_the_header(client, monkeypatch, model, size, options, message):
    monkeypatch.setattr("tileloom.server.tasks.live.LARGEST_MESSAGE", 10**9)
    with pytest.raises(LimitExceeded, match=message or "2 GiB"):
        client.segment(model, png_claiming(*size), **options)


def test_a_sliver_is_refused_before_resize_short_blows_it_up():
    with pytest.raises(LimitExceeded, match=r"resize-short.*--max-pixels"):
        Preprocessor(["resize-short=256", "crop=224x224"], 3).output_size((1, 60_000), Limits())


def test_a_raw_array_must_match_its_shape(client):
    image = types_pb2.Image(array=types_pb2.Array(dtype="uint8", shape=[10**5, 10**5], data=b"abc"))
    with (
        grpc.insecure_channel(client.address) as channel,
        pytest.raises(grpc.RpcError, match="10,000,000,000 bytes, but 3"),
    ):
        vision_pb2_grpc.VisionServiceStub(channel).Segment(vision_pb2.SegmentRequest(model="identity", image=image))
    with pytest.raises(InvalidInput, match="20 channels"):
        client.segment("identity", COLOUR.transpose(2, 0, 1))


def test_the_public_test_images(data):
    stacks = {"multipage.tiff", "g4-multi.tiff", "iss634.webp"}
    paths = [path for path in (data / "formats").glob("*/*.*") if path.suffix != ".README"]
    assert len(paths) > 200
    for path in paths:
        if path.name in stacks:
            with pytest.raises(InvalidInput, match="stack"):
                decode(path.read_bytes())
        else:
            assert all(np.isfinite(prepare(path.read_bytes(), "minmax", c)).all() for c in (1, 3)), path
    upright = [decode(path.read_bytes()) for path in sorted((data / "formats/exif-orientation").glob("*.jpg"))]
    assert max(np.abs(pixels.astype(int) - upright[1]).mean() for pixels in upright) < 5
