"""The resize that transformers' processors do."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tileloom.core.transforms.torch_resize import resize_as_torch
from toys import noise

SIDES = st.tuples(st.integers(2, 90), st.integers(2, 90))


@given(SIDES, SIDES, st.sampled_from(["bilinear", "bicubic"]), st.sampled_from([1, 3]))
def test_it_equals_torch_on_every_pixel(old, new, mode, channels):
    torch, pixels = pytest.importorskip("torch"), noise(*old, channels)
    expected = torch.nn.functional.interpolate(
        torch.tensor(pixels).permute(2, 0, 1)[None], new, mode=mode, antialias=True
    )
    np.testing.assert_array_equal(resize_as_torch(pixels, new, f"{mode}-torch"), expected[0].permute(1, 2, 0))
