"""Volumes as users have them, and the steps that move their voxels."""

import gzip
import io
import itertools
import json

import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

from tileloom.client.inputs import Series, load, write_source
from tileloom.core.io.decode import LazyImage
from tileloom.core.io.dicom import find_series, is_dicom
from tileloom.core.io.masks import read_mask
from tileloom.core.io.planes import largest_component_centre, three_planes
from tileloom.core.io.render import overlay
from tileloom.core.io.writers import encode_volume, mask_suffix
from tileloom.core.limits import Limits
from tileloom.core.transforms import resampling
from tileloom.core.transforms.postprocess import clean_mask
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.types import Geometry, SpatialImage
from tileloom.v1 import types_pb2
from tileloom.wire.arrays import image_from_message
from tileloom.wire.errors import InvalidInput, InvalidSettings, LimitExceeded
from toys import encode, noise, normal

VOXELS = noise(6, 7, 5).astype(np.int16) * 9 - 1000
AFFINE = np.array([[0.8, 0, 0, -10], [0, 1.1, 0, 20], [0, 0, 2.5, 30], [0, 0, 0, 1]])
ORIENTATIONS = [
    np.column_stack([order, signs])
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def to_message(source):
    write_source(message := types_pb2.Image(), source)
    return message


def nifti(values=VOXELS, affine=AFFINE, turn=ORIENTATIONS[0]):
    return nibabel.Nifti1Image(values, affine).as_reoriented(turn).to_bytes()


def received(source, axes=3):
    """As the server gets it."""
    return LazyImage(image_from_message(to_message(source)), Limits(), axes)


def prepare(source, steps, channels=1, axes=3):
    return Preprocessor(steps.split(","), channels, axes=axes).prepare(received(source, axes))


def restore(scores, inverse):
    """Channels-first scores on the input's grid."""
    for index, axis in enumerate(inverse.axes):
        if (weights := axis.weights()) is not None:
            scores = resampling.resample(scores, weights, index + 1)
    return inverse.restore(scores)


def write_series(folder, positions, values=VOXELS, name="", **tags):
    """A CT series as pydicom writes one, with its file names out of order."""
    pydicom = pytest.importorskip("pydicom")
    folder.mkdir(exist_ok=True)
    for index, position in enumerate(positions):
        file = pydicom.Dataset()
        stored = (values[..., index].T + 1024).astype(np.uint16)
        file.set_pixel_data(stored, tags.get("PhotometricInterpretation", "MONOCHROME2"), 12)
        file.SOPClassUID, file.Modality, file.PatientName = pydicom.uid.CTImageStorage, "CT", "Secret^Name"
        file.SeriesInstanceUID, file.PixelSpacing = "1.2.3", [1.1, 0.8]
        file.ImagePositionPatient, file.ImageOrientationPatient = list(position), [-1, 0, 0, 0, -1, 0]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.update(tags)
        file.save_as(folder / f"{name}{index * 3 % 5}", enforce_file_format=True)
    return folder


POSITIONS = [(10, -20, 30 + 2.5 * index) for index in range(5)]


@pytest.mark.parametrize("form", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", "dicom", "nibabel", "nifti2"])
def test_every_format_gives_the_same_voxels_in_the_same_place(tmp_path, form):
    (tmp_path / "first.nii").write_bytes(nifti())
    if form == "dicom":
        source = write_series(tmp_path / "series", POSITIONS)
        assert b"Secret" not in to_message(source).SerializeToString()
    elif form in ("nibabel", "nifti2"):
        source = (nibabel.Nifti1Image if form == "nibabel" else nibabel.Nifti2Image)(VOXELS, AFFINE)
    else:
        source = tmp_path / f"case{form}"
        SimpleITK.WriteImage(SimpleITK.ReadImage(tmp_path / "first.nii"), source)
    image = received(source)
    np.testing.assert_array_equal(image.decode(1).values[..., 0], VOXELS)
    np.testing.assert_allclose(image.geometry.matrix, AFFINE, atol=1e-5)


@pytest.mark.parametrize(
    ("positions", "cause"),
    [
        (POSITIONS[:2] + POSITIONS[3:], "a slice is missing"),
        ([(x, y + 0.5 * z, z) for x, y, z in POSITIONS], "gantry tilt of 26.6"),
        (POSITIONS[:2] * 2, "several slices at one position"),
    ],
)
def test_an_irregular_series_is_refused_with_the_cause(tmp_path, positions, cause):
    with pytest.raises(InvalidInput, match=cause):
        load(write_series(tmp_path, positions))


def test_series_are_told_apart_by_their_headers(tmp_path):
    write_series(tmp_path, POSITIONS)
    write_series(tmp_path, POSITIONS[:3], name="other", SeriesInstanceUID="1.2.4")
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "0").read_bytes()[:140])
    (tmp_path / "notes").write_text("no image")
    found = find_series(filter(is_dicom, sorted(tmp_path.iterdir())))
    assert [len(series.paths) for series in found] == [5, 1, 3]
    with pytest.raises(InvalidInput, match=r"cut\.dcm"):
        load(found[1])
    with pytest.raises(InvalidInput, match="2 DICOM series"):
        load(Series(found[0].paths + found[2].paths))


def test_slices_whose_series_id_was_blanked_belong_together_by_their_folder(tmp_path):
    folders = [write_series(tmp_path / name, POSITIONS, SeriesInstanceUID="") for name in "ab"]
    assert [len(series.paths) for series in find_series(p for folder in folders for p in folder.iterdir())] == [5, 5]


def test_monochrome1_is_inverted_unless_the_model_takes_raw_values(tmp_path):
    path = write_series(tmp_path, POSITIONS[:1], PhotometricInterpretation="MONOCHROME1") / "0"
    assert received(path).geometry == Geometry((1.1, 0.8), "mm")
    np.testing.assert_array_equal(prepare(path, "raw", axes=2)[0][..., 0], VOXELS[..., 0].T)
    np.testing.assert_array_equal(prepare(path, "clip=-9999:9999", axes=2)[0][..., 0], 2047 - VOXELS[..., 0].T)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_stack_has_nifti_order_and_its_spacing(tmp_path, kind):
    stack = noise(5, 2, 7, 6)
    sizes = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
    metadata = {"axes": "ZCYX"} | ({"spacing": 3, "unit": "micron"} if kind == "imagej" else sizes)
    tifffile.imwrite(tmp_path / "a.tif", stack, resolution=(2, 4), metadata=metadata, **{kind: True})
    image = received(tmp_path / "a.tif", axes=2)
    assert image.geometry == Geometry((0.5, 0.25, 3), "um")
    np.testing.assert_array_equal(image.decode(None).values, stack.transpose(3, 2, 0, 1))
    with pytest.raises(InvalidInput, match="damaged"):
        received((tmp_path / "a.tif").read_bytes()[:600]).decode()


def test_unnamed_pages_are_slices_only_for_a_3d_model(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VOXELS.T)
    np.testing.assert_array_equal(prepare(tmp_path / "a.tif", "raw,orient=stored")[0][..., 0], VOXELS)
    with pytest.raises(InvalidInput, match="channels or slices"):
        received(tmp_path / "a.tif", axes=2)
    with pytest.raises(InvalidInput, match="orient=stored"):
        prepare(tmp_path / "a.tif", "raw,orient=RAS")


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_ids_that_nibabel_stored_with_a_slope_are_whole_again_and_other_values_are_not(dtype):
    for values, tolerance in ((VOXELS % 7 * 1.0, 0), (normal(6, 7, 5), 0.02)):
        found = received(nibabel.Nifti1Image(values, AFFINE, dtype=dtype)).decode().values[..., 0]
        assert np.abs(found - values).max() <= tolerance


def test_a_bad_nifti_is_refused():
    packed = gzip.compress(nifti())
    for data in (nifti()[:-9], packed[:-20], packed[:-8] + bytes(8)):
        with pytest.raises(InvalidInput, match="damaged"):
            received(data).decode()
    header = nibabel.Nifti1Image(VOXELS, AFFINE).header
    header.set_data_shape((2000, 2000, 2000))
    with pytest.raises(LimitExceeded, match="2000x2000x2000"):
        received(gzip.compress(header.binaryblock))


def test_channels_in_several_files_are_matched_by_their_affines():
    values, _ = prepare((nifti(), nifti(-VOXELS, turn=ORIENTATIONS[29])), "raw,orient=RAS", channels=2)
    np.testing.assert_array_equal(values, np.stack([VOXELS, -VOXELS], axis=-1))
    with pytest.raises(InvalidInput, match="channel 1 lies on another grid"):
        received((nifti(), nifti(VOXELS[1:])))
    for source, channels in ((nifti(), 3), ((nifti(),) * 3, 1)):
        with pytest.raises(InvalidInput, match=f"the model takes {channels}"):
            prepare(source, "raw,orient=RAS", channels)


@pytest.mark.parametrize("oblique", [False, True])
def test_any_stored_orientation_gives_the_same_tensor_and_truth(oblique):
    affine = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.3 * oblique, 0.2 * oblique)) @ AFFINE
    ids, first = (VOXELS % 4).astype(np.uint8), received(nifti(affine=affine))
    for turn in ORIENTATIONS:
        data = nifti(affine=affine, turn=turn)
        values, inverse = prepare(data, "raw,orient=LAS,axes=zxy")
        np.testing.assert_array_equal(values[..., 0], VOXELS[::-1].transpose(2, 0, 1))
        np.testing.assert_array_equal(inverse.restore(values[..., 0]), received(data).decode().values[..., 0])
        truth = read_mask(nifti(ids, affine, turn), "truth", 4, Limits(), first.size, geometry=first.geometry)
        np.testing.assert_array_equal(truth.ids, ids)
        assert truth.geometry == first.geometry


@pytest.mark.parametrize("change", [np.diag([1, 1, 1.2, 1]), nibabel.affines.from_matvec(np.eye(3), [0, 0.5, 0])])
def test_truth_on_another_grid_is_an_error(change):
    image, truth = received(nifti()), nifti((VOXELS > 0).astype(np.uint8), AFFINE @ change)
    with pytest.raises(InvalidInput, match="another grid"):
        read_mask(truth, "truth", 2, Limits(), image.size, geometry=image.geometry)


def test_a_model_and_an_image_must_agree_on_their_axes():
    with pytest.raises(InvalidSettings, match="orient=stored"):
        Preprocessor(["minmax"], 1, axes=3)
    with pytest.raises(InvalidInput, match="takes volumes"):
        prepare(encode(noise(8, 8)), "orient=RAS,minmax")
    with pytest.raises(InvalidInput, match="is a volume"):
        Preprocessor(["minmax"], 1, (8, 8)).read(received(nifti()))
    with pytest.raises(LimitExceeded, match="spacing"):
        Preprocessor(["orient=RAS", "spacing=1e-4/1e-4/1"], 1, axes=3).output_size(
            (6, 7, 5), Limits(), received(nifti()).geometry
        )


def test_a_2d_model_sees_each_slice_as_a_picture():
    steps = "minmax,resize=14x9,clahe"
    values, inverse = prepare(nifti(), steps, channels=3, axes=2)
    pictures = [prepare(picture, steps, channels=3, axes=2) for picture in VOXELS.T]
    np.testing.assert_array_equal(values, [picture for picture, _ in pictures])
    scores = normal(2, 5, 14, 9)
    by_slice = [restore(scores[:, index], back) for index, (_, back) in enumerate(pictures)]
    np.testing.assert_allclose(restore(scores, inverse), np.transpose(by_slice, (1, 3, 2, 0)), atol=1e-6)


SIDES = st.tuples(*[st.integers(2, 40)] * 3)
SPACINGS = st.tuples(*[st.sampled_from([0.7, 1.0, 1.3, 2.0, 4.5])] * 3)


@given(SIDES, SPACINGS, SPACINGS)
def test_spacing_keeps_each_voxel_in_its_place(size, old, new):
    """A volume whose values are its world coordinates must still be one, there and back."""
    geometry = Geometry.from_affine(np.diag([-old[0], *old[1:], 1]))
    world = np.moveaxis(np.indices(size), 0, -1) * geometry.matrix.diagonal()[:3]
    values, inverse = prepare(SpatialImage(world, geometry), "raw,orient=RAS,spacing={}/{}/{}".format(*new), 3)
    assert inverse.geometry.spacing == pytest.approx(new)
    expected = nibabel.affines.apply_affine(inverse.geometry.matrix, np.moveaxis(np.indices(inverse.size), 0, -1))
    low, high = world.min(axis=(0, 1, 2)), world.max(axis=(0, 1, 2))
    np.testing.assert_allclose(values, np.clip(expected, low, high), atol=1e-3)
    back = np.moveaxis(restore(np.moveaxis(expected, -1, 0), inverse), 0, -1)
    np.testing.assert_allclose(
        back, np.clip(world, expected.min(axis=(0, 1, 2)), expected.max(axis=(0, 1, 2))), atol=1e-3
    )


@pytest.mark.parametrize("thick", [False, True])
def test_nnunet_spacing_is_scipys_spline(thick):
    volume = normal(9, 40, 37) * 100
    source = SpatialImage(volume, Geometry((5.0 if thick else 2.0, 1.0, 1.0), "mm"))
    values, inverse = prepare(source, "raw,orient=stored,spacing=1.5/1.3/0.6:nnunet")

    def zoom(array, shape, order):
        zoomed = ndimage.zoom(array, np.divide(shape, array.shape), order=order, mode="nearest", grid_mode=True)
        return zoomed.clip(array.min(), array.max())

    def resample(array, shape, order):
        return (
            zoom(np.stack([zoom(s, shape[1:], order) for s in array]), shape, 0) if thick else zoom(array, shape, order)
        )

    assert inverse.size == (30 if thick else 12, 31, 62)
    np.testing.assert_allclose(values[..., 0], resample(volume, inverse.size, 3), atol=1e-3)
    back = restore(values[None, ..., 0], inverse)[0]
    np.testing.assert_allclose(back, resample(values[..., 0], volume.shape, 1), atol=1e-3)


@pytest.mark.parametrize(
    "steps", ["trim,axes=zyx", "trim,spacing=0.4/0.55/1.25", "spacing=0.4/0.55/1.25,trim,orient=LPI"]
)
def test_trimming_is_undone_and_a_region_needs_what_it_depends_on(steps):
    volume = np.pad(noise(6, 7, 5) | 1, [(2, 1), (0, 3), (4, 4)])
    values, inverse = prepare(nifti(volume, turn=ORIENTATIONS[0]), f"raw,orient=RAS,{steps}")
    assert all(values.any(axis=others).all() for others in ((1, 2), (0, 2), (0, 1)))
    np.testing.assert_allclose(restore(values[None, ..., 0], inverse)[0], volume, atol=1e-2)
    # What was trimmed must be left out, and not be given scores of 0, which a sigmoid would make into a class.
    np.testing.assert_allclose(
        restore(np.ones((1, *inverse.size)), inverse)[0].sum(), np.prod(inverse.covered_size), 1e-6
    )
    region = noise(*volume.shape, seed=1) > 240
    partial = restore(np.where(inverse.needed(region), values[..., 0], 9999)[None], inverse)[0]
    np.testing.assert_allclose(partial[region], volume[region], atol=1e-2)
    assert inverse.needed(region).mean() < 0.5


@pytest.mark.parametrize(
    ("geometry", "suffix"),
    [
        (Geometry.from_affine(AFFINE[:, [2, 0, 1, 3]]), ".nii.gz"),
        (Geometry((1.0, 2.0, 3.0), "mm"), ".nii.gz"),
        (Geometry((0.25, 0.5, 3.0), "um"), ".tif"),
        (Geometry((1.0, 1.0, 1.0)), ".tif"),
    ],
)
@pytest.mark.parametrize("values", [noise(6, 7, 5), normal(6, 7, 5, 3)], ids=["ids", "scores"])
def test_a_written_volume_reads_back_on_its_grid(geometry, suffix, values):
    image = received(encode_volume(values, geometry))
    assert mask_suffix(geometry) == suffix
    np.testing.assert_array_equal(image.decode(None).values.squeeze(), values)
    np.testing.assert_allclose(image.geometry.spacing + image.geometry.affine, geometry.spacing + geometry.affine, 1e-6)
    assert image.geometry.unit == geometry.unit


@given(st.sampled_from([(14, 15), (6, 7, 8)]), st.integers(0, 9), st.booleans(), st.integers(0, 99))
def test_cleaning_keeps_the_components_that_it_should(shape, min_size, largest, seed):
    ids = np.maximum(noise(*shape, seed=seed) // 20, 9) - 9
    expected = np.zeros_like(ids)
    for class_id in (1, 2, 3):
        components, count = ndimage.label(ids == class_id, np.ones((3,) * len(shape)))
        parts = sorted((components == index + 1 for index in range(count)), key=lambda part: -part.sum())
        for part in parts[: 1 if largest else None]:
            expected[part] = class_id * (part.sum() >= min_size)
    np.testing.assert_array_equal(clean_mask(ids, min_size, largest), expected)


def test_planes_and_overlays_show_the_object_whatever_the_orientation():
    ids = np.zeros(VOXELS.shape, np.uint8)
    ids[4:, 4:, 3:], ids[0, 0, 0] = 1, 2
    point, pictures = largest_component_centre(ids > 0), []
    assert ids[point] == 1
    axial = three_planes(ids, point, Geometry.from_affine(AFFINE), 125)[24:101, :48]
    assert axial[0, 0] == 1 and not axial[40:].any() and not axial[:, 20:].any()  # Right and anterior: top left.
    for turn in ORIENTATIONS[::7]:
        mask = received(nifti(ids, turn=turn))
        picture = overlay(np.zeros((*mask.size, 1), np.uint8), mask.decode().values[..., 0], mask.geometry)
        pictures.append(np.asarray(Image.open(io.BytesIO(picture))).any(axis=2))
    assert pictures[0].any() and all((picture != pictures[0]).mean() < 0.005 for picture in pictures)


def test_the_reference_files_give_their_sums_and_centroids(data):
    assert [len(series.paths) for series in find_series((data / "volumes/dicom/ct_series").iterdir())] == [20]
    for name, facts in json.loads((data / "reference/files.json").read_text()).items():
        image = received(data / name, axes=2)
        values = image.decode(image.channels, raw=True).values
        tolerance = 1e-5 if "jpeg_mask" in name else 1e-7  # JPEG decoders differ in how they upsample colour.
        assert values.sum(dtype=np.float64) == pytest.approx(facts["sum"], rel=tolerance), name
        if "centroid_ras_mm" in facts:
            weights = values.sum(axis=-1, dtype=np.float64)
            centre = ndimage.center_of_mass(weights - weights.min())
            found = nibabel.affines.apply_affine(image.geometry.matrix, centre)
            np.testing.assert_allclose(found, facts["centroid_ras_mm"], atol=0.01, err_msg=name)
