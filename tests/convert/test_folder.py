"""Model folders: their versions, and weights that lie beside the graph."""

import hashlib

import onnx
import pytest

from tileloom.client import InvalidInput, InvalidSettings, NotFound
from tileloom.convert import convert
from tileloom.core.model import folder
from tileloom.core.model.folder import read_model, update_manifest
from toys import graph, make_model, normal


def dense():
    return graph("(float[N,1,8,8] x) => (float[N,9] y) { f = Flatten(x) y = MatMul(f, w) }", w=normal(64, 9))


def test_the_version_of_two_files_is_the_hash_of_both(tmp_path):
    make_model(tmp_path / "m", dense(), "classify")
    both = (tmp_path / "m/model.onnx").read_bytes() + (tmp_path / "m/model.toml").read_bytes()
    assert read_model(tmp_path / "m").version == hashlib.sha256(both).hexdigest()[:16]


def test_external_weights_are_part_of_the_version(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(folder, "LARGEST_INLINE_BYTES", 0)
        make_model(tmp_path / "m", dense(), "classify")
    stored, weights = read_model(tmp_path / "m"), tmp_path / "m/model.onnx.data"
    assert stored.sha256 == stored.manifest.source["sha256"]
    weights.write_bytes(weights.read_bytes()[::-1])
    assert read_model(tmp_path / "m").version != stored.version
    make_model(tmp_path / "m", dense(), "classify", force=True)
    assert not weights.exists()


@pytest.mark.parametrize(("location", "error"), [("gone.bin", NotFound), ("../m.onnx", InvalidInput)])
def test_weights_that_are_missing_or_outside_the_folder_are_named(tmp_path, location, error):
    make_model(tmp_path / "m", model := dense(), "classify")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    (tmp_path / "m/model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(error, match=location):
        read_model(tmp_path / "m")


def test_not_even_force_replaces_the_source(tmp_path):
    onnx.save(dense(), source := tmp_path / "model.onnx")
    before = source.read_bytes()
    with pytest.raises(InvalidSettings, match="overwrite the input"):
        convert(source, tmp_path, task="classify", preprocess="rescale", force=True)
    assert source.read_bytes() == before


@pytest.mark.parametrize("tuned", [False, True])
def test_links_and_modes_survive(tmp_path, tuned):
    make_model(tmp_path / "m", dense(), "classify")
    link = tmp_path / "m/model.toml"
    link.symlink_to(kept := link.rename(tmp_path / "kept.toml"))
    kept.chmod(0o600)
    if tuned:
        update_manifest(tmp_path / "m", {"runtime": {"batch": 7}})
    else:
        make_model(tmp_path / "m", dense(), "classify", "none", force=True)
    assert link.is_symlink() and kept.stat().st_mode & 0o777 == 0o600
    assert ("batch = 7" if tuned else "none") in kept.read_text()
