"""Images as users have them."""

import io
import struct
import warnings
import zlib

import cv2
import grpc
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from tileloom.client import InvalidInput, LimitExceeded
from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.v1 import types_pb2, vision_pb2, vision_pb2_grpc
from toys import encode, noise, save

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


def test_a_pgm_states_its_own_full_scale():
    data = b"P5 3 1 4095 " + np.array([0, 819, 4095], ">u2").tobytes()
    assert prepare(data, "raw", 1).ravel().tolist() == [0, 819, 4095]
    assert prepare(data, "rescale", 1).ravel() == pytest.approx([0, 0.2, 1])


def test_a_pgm_whose_line_ends_were_changed_is_refused():
    for pixels in (b"\1\n\2\3", b"\1\2\3\n", b"\1\2\3 "):
        clean = b"P5\n2 2\n255\n" + pixels
        assert decode(clean).tobytes() == decode(clean + b"\n").tobytes() == pixels
        with pytest.raises(InvalidInput, match="longer than its header says"):
            decode(clean.replace(b"\n", b"\r\n"))


def test_values_that_are_not_numbers_are_refused():
    for value in (np.nan, -np.inf, 1e300):
        with pytest.raises(InvalidInput, match="NaN or infinite"):
            decode(np.array([[1, value]]))


def test_tensors_and_open_files_are_images(client, tmp_path):
    torch = pytest.importorskip("torch")
    tensor, buffer = torch.from_numpy(COLOUR).permute(2, 0, 1), io.BytesIO()
    Image.fromarray(COLOUR).save(buffer, "PNG")
    with save(tmp_path / "a.png", COLOUR).open("rb") as file:
        for source in (tensor, tensor.bfloat16().requires_grad_(), buffer, file):
            np.testing.assert_array_equal(
                client.segment("brightest", source).mask, client.segment("brightest", COLOUR).mask
            )
    with pytest.raises(InvalidInput, match=r"within 0\.\.1"):
        client.segment("brightest", tensor / 255)
    with pytest.raises(TypeError, match="opened with 'rb'"):
        client.segment("brightest", io.StringIO())


def test_a_png_may_have_its_orientation_after_its_pixels():
    chunk, plain = b"eXIf" + orientation(6).tobytes()[6:], encode(GREY)
    data = plain[:-12] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + plain[-12:]
    assert LazyImage(data, Limits()).size == (20, 12)
    np.testing.assert_array_equal(decode(data)[..., 0], np.rot90(GREY, -1))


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


@pytest.mark.parametrize(
    "options", [{}, {"subsampling": 0}, {"subsampling": 1, "progressive": True}, {"keep_rgb": True}]
)
def test_a_jpeg_has_the_pixels_that_pillow_gives(options):
    for pixels in (GREY, COLOUR, COLOUR[:1, :3], noise(133, 170, 3)):
        data = encode(pixels, "JPEG", **options)
        expected = np.atleast_3d(Image.open(io.BytesIO(data)))
        for file in (data, data.replace(b"\xff\xda", b"stray\xff\xda", 1)):
            np.testing.assert_array_equal(decode(file), expected)
            np.testing.assert_array_equal(prepare(file, "resize=9x7:bicubic"), prepare(expected, "resize=9x7:bicubic"))


def test_the_fast_dct_is_used_only_on_request_and_only_for_jpeg():
    for pixels in (GREY, COLOUR):
        data = encode(pixels, "JPEG")
        fast = prepare(data, "fast-jpeg")
        assert 0 < np.abs(fast - prepare(data)).max() < 16
        np.testing.assert_array_equal(fast, simplejpeg.decode_jpeg(data, fastdct=True))
        np.testing.assert_array_equal(
            prepare(encode(pixels, "JPEG", exif=orientation(6)), "fast-jpeg"), np.rot90(fast, -1)
        )
    for other in (encode(COLOUR), encode(COLOUR, "WEBP"), encode(Image.fromarray(COLOUR).convert("CMYK"), "JPEG")):
        np.testing.assert_array_equal(prepare(other, "fast-jpeg"), prepare(other))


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
    monkeypatch.setattr("tileloom.server.tasks.memory.LARGEST_MESSAGE", 10**9)
    with pytest.raises(LimitExceeded, match=message or "2 GiB"):
        client.segment(model, png_claiming(*size), **options)


def test_a_raised_limit_leaves_pillows_own_alone():
    before = Image.MAX_IMAGE_PIXELS
    with warnings.catch_warnings(action="error"):
        assert LazyImage(png_claiming(20_000, 20_000), Limits(pixels=10**9)).size == (20_000, 20_000)
    assert before == Image.MAX_IMAGE_PIXELS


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
