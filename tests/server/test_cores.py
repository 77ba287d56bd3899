"""How a batch uses the cores never changes its answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tileloom.core.model.folder import read_model
from tileloom.server.runtime import cores
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.session import Session
from toys import graph, make_model, normal


@pytest.fixture(autouse=True)
def every_batch_is_heavy(monkeypatch):
    monkeypatch.setattr(cores, "_LIGHT_MULTIPLICATIONS", 0)


@given(st.integers(1, 64), st.integers(1, 16))
def test_slices_keep_their_order_and_fill_the_cores(rows, count):
    slices = []

    def solo(batch, to_host):
        slices.append(len(batch))
        return batch * 2

    batch = np.arange(rows)
    run = cores.share_cores(lambda batch, to_host: batch * 2, solo, 1, count)
    assert run(batch, True).tolist() == (batch * 2).tolist()
    if rows % count == 0:
        assert slices == [rows // count] * count
    elif slices:
        assert len(slices) <= count and rows / (max(slices) * count) >= 0.85


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 8])
def test_slices_of_one_image_may_lose_their_batch_axis(tmp_path, monkeypatch, rows):
    monkeypatch.setattr("tileloom.server.runtime.session.count_cores", lambda: 4)
    squeezing = graph("(float[N,3,8,8] x) => (float[N,3] y) { m = GlobalAveragePool(x) y = Squeeze(m) }")
    make_model(tmp_path / "means", squeezing, "classify")
    stored, batch = read_model(tmp_path / "means"), normal(rows, 3, 8, 8)
    session = Session("means", stored.graph, tmp_path, stored.manifest, stored.manifest.output.name, [Device()])
    np.testing.assert_allclose(session.run(batch), batch.mean(axis=(2, 3)), atol=1e-6)
