"""Model folders: their versions, and weights that lie beside the graph."""

import hashlib

import onnx
import pytest

from tileloom.client import InvalidInput, NotFound
from tileloom.core.model import folder
from tileloom.core.model.folder import read_model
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
