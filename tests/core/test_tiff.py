"""TIFF files as microscopes, satellites and tifffile write them."""

import io

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tileloom.core.io.decode import LazyImage
from tileloom.core.limits import Limits
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.types import Geometry
from tileloom.wire.errors import InvalidInput, LimitExceeded
from toys import encode, noise

COLOUR = noise(32, 48, 3)
GREEN_TABLE = np.outer([0, 256, 0], np.arange(256)).astype(np.uint16)


def tiff(*pages, **options):
    """Each page is an array, or an array and its own options."""
    buffer = io.BytesIO()
    file_options = {key: options.pop(key) for key in ("byteorder", "bigtiff", "imagej", "ome") if key in options}
    with tifffile.TiffWriter(buffer, **file_options) as writer:
        for page, own in (page if isinstance(page, tuple) else (page, {}) for page in pages):
            writer.write(page, **options | own)
    return buffer.getvalue()


def prepare(data, steps="raw", channels=3):
    return Preprocessor(steps.split(","), channels).read(LazyImage(data, Limits()))


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@settings(max_examples=300)
@given(
    dtype=st.sampled_from(["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]),
    bands=st.integers(1, 6),
    layout=st.sampled_from(["contig", "separate", "pages", "default"]),
    options=st.fixed_dictionaries(
        {
            "byteorder": st.sampled_from("<>"),
            "bigtiff": st.booleans(),
            "tile": st.sampled_from([None, (16, 16)]),
            "compression": st.sampled_from([None, "zlib", "lzw", "zstd", "packbits", "lzma"]),
        }
    ),
    predictor=st.booleans(),
)
def test_what_tifffile_writes_reaches_a_raw_model_unchanged(dtype, bands, layout, options, predictor):
    values = np.frombuffer(np.random.default_rng(bands).bytes(8 * 19 * 21 * bands), np.int64).reshape(19, 21, bands)
    values = values > 0 if dtype == "?" else (values % 9999 / 7 if "f" in dtype else values).astype(dtype)
    if dtype == "?":
        values, bands = values[..., :1], 1
    options["predictor"] = predictor and options["compression"] in ("zlib", "lzw") and dtype not in "? u8 i8"
    if bands == 1 or layout == "default":
        data = tiff(values.squeeze(), **options)
    elif layout == "pages":
        data = tiff(np.moveaxis(values, 2, 0), photometric="minisblack", metadata={"axes": "CYX"}, **options)
    else:
        planes = values if layout == "contig" else np.moveaxis(values, 2, 0)
        data = tiff(planes, photometric="minisblack", planarconfig=layout, **options)
    if layout == "default" and bands > 1 and tifffile.TiffFile(io.BytesIO(data)).series[0].axes != "YXS":
        with pytest.raises(InvalidInput, match="channels or slices"):  # tifffile has made a page of each row.
            prepare(data, channels=bands)
    else:
        np.testing.assert_array_equal(prepare(data, channels=bands), values.astype(np.float32))


REDUCED, MASK = (COLOUR[::2, ::2], {"subfiletype": 1}), (COLOUR[..., 0] > 9, {"subfiletype": 4, "photometric": "mask"})


@pytest.mark.parametrize("metadata", [{}, None], ids=["tifffile", "plain"])
@pytest.mark.parametrize("pages", [(COLOUR, REDUCED), (REDUCED, COLOUR), (COLOUR, MASK), (COLOUR, MASK, REDUCED)])
def test_overviews_and_validity_masks_are_not_pages(pages, metadata):
    np.testing.assert_array_equal(prepare(tiff(*pages, metadata=metadata)), COLOUR)


@pytest.mark.parametrize("table", [{"colormap": GREEN_TABLE}, {"photometric": "miniswhite"}], ids=["green", "inverted"])
def test_a_display_table_does_not_change_values(table):
    np.testing.assert_array_equal(prepare(tiff(COLOUR[..., 0], imagej=True, **table), "none", 1), COLOUR[..., :1])


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr", "LAB", "1"])
def test_a_photograph_has_the_colours_that_pillow_shows(mode):
    image = Image.fromarray(COLOUR).convert(mode)
    np.testing.assert_array_equal(prepare(encode(image, "TIFF"), "none"), image.convert("RGB"))


@pytest.mark.parametrize("tag", ["unassalpha", "unspecified"])
def test_an_extra_band_is_transparency_only_if_it_is_empty_or_full(tag):
    infrared, valid = noise(32, 48, 1, seed=1), (noise(32, 48, 1, seed=2) > 99) * np.uint8(255)
    bands, cut_out = (tiff(np.dstack([COLOUR, extra]), extrasamples=[tag]) for extra in (infrared, valid))
    np.testing.assert_array_equal(prepare(bands, "none", 4), np.dstack([COLOUR, infrared]))
    with pytest.raises(InvalidInput, match="bands=1/2/3"):
        prepare(bands, "none")
    np.testing.assert_array_equal(prepare(bands, "bands=4/1/2"), np.dstack([infrared, COLOUR[..., :2]]))
    np.testing.assert_allclose(prepare(cut_out, "none"), np.where(valid, COLOUR, 255))
    np.testing.assert_array_equal(prepare(cut_out, "bands=4", 1), valid)


def test_stains_are_not_mixed_as_if_they_were_colours():
    data = tiff(np.moveaxis(COLOUR, 2, 0), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InvalidInput, match="bands=1`"):
        prepare(data, "rescale", 1)
    np.testing.assert_array_equal(prepare(data, "bands=2", 1), COLOUR[..., 1:2])


def test_a_file_that_states_12_bits_needs_no_step_to_say_so():
    data = tiff(np.array([[0, 819, 4095, 1]], np.uint16), bitspersample=12)
    np.testing.assert_allclose(prepare(data, "rescale", 1).ravel(), [0, 0.2, 1, 1 / 4095], rtol=1e-6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_is_followed(orientation):
    data = tiff(COLOUR, extratags=[(274, "H", 1, orientation)])
    assert LazyImage(data, Limits()).size == prepare(data).shape[:2]
    np.testing.assert_array_equal(prepare(data), Image.open(io.BytesIO(data)).convert("RGB"))


def test_only_a_calibration_gives_a_pixel_size():
    assert LazyImage(tiff(COLOUR, resolution=(300, 300)), Limits()).geometry == Geometry()
    calibrated = tiff(COLOUR, imagej=True, resolution=(2, 4), metadata={"unit": "um"})
    assert LazyImage(calibrated, Limits()).geometry == Geometry((0.25, 0.5), "um")


def with_tags(data, **values):
    buffer = io.BytesIO(data)
    with tifffile.TiffFile(buffer) as file:
        for name, value in values.items():
            file.pages[0].tags[name].overwrite(value)
    return buffer.getvalue()


def test_a_file_is_called_what_it_is():
    time_series = tiff(noise(5, 8, 8), imagej=True, metadata={"axes": "TYX"})
    for data, name in (
        (tiff(np.ones((8, 8), np.complex64)), "complex64"),
        (with_tags(tiff(COLOUR), Compression=34661), "JBIG"),
        (time_series, "5 frames along time"),
        (bytes(128) + b"DICM", "DICOM"),
    ):
        with pytest.raises(InvalidInput, match=name) as refusal:
            prepare(data)
        assert "damaged" not in str(refusal.value)


def test_planes_in_other_files_are_not_looked_for(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xml = """<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"
        UUID="urn:uuid:0"><Image>
        <Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="48" SizeY="32" SizeC="2" SizeZ="1" SizeT="1">
        <TiffData FirstC="0" IFD="0" PlaneCount="1"><UUID FileName="0.tif">urn:uuid:0</UUID></TiffData>
        <TiffData FirstC="1" IFD="0" PlaneCount="1"><UUID FileName="1.tif">urn:uuid:1</UUID></TiffData>
        </Pixels></Image></OME>"""
    data = tiff(COLOUR[..., 0], description=xml, metadata=None)
    (tmp_path / "1.tif").write_bytes(data)
    with pytest.raises(InvalidInput, match="other files"):
        prepare(data, channels=2)


def test_a_header_with_no_pixels_is_damage():
    with pytest.raises(InvalidInput, match="damaged"):
        LazyImage(with_tags(tiff(COLOUR, metadata=None), ImageWidth=0), Limits())


def test_limits_act_on_the_header():
    data = tiff(COLOUR, tile=(16, 16), compression="zlib", metadata=None)
    for tags in ({"ImageWidth": 20_000, "ImageLength": 20_000}, {"TileWidth": 2**15, "TileLength": 2**15}):
        with pytest.raises(LimitExceeded, match="--max-pixels"):
            LazyImage(with_tags(data, **tags), Limits())
    with pytest.raises(LimitExceeded, match="--max-values"):
        LazyImage(data, Limits(values=32 * 48))


def test_the_maps_reach_a_raw_model_unchanged(data):
    for path in (data / "geo").iterdir():
        stored = tifffile.imread(path)
        stored = np.moveaxis(stored, 0, 2) if len(stored) == 4 else stored
        np.testing.assert_array_equal(prepare(path.read_bytes(), channels=stored.shape[2]), stored)
