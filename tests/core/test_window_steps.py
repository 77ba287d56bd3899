"""Preprocessing in windows gives what preprocessing the whole image gives."""

import numpy as np
import pytest

from tileloom.core.io.source import Pixels
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.core.transforms.windows import window_steps
from tileloom.wire.errors import InvalidInput, InvalidSettings
from toys import noise, normal

# The first rows are dark and grey, so on their own they would be given another scale, or be rounded.
DARK = np.arange(30)[:, None, None] < 10
IMAGES = {
    "8-bit": np.where(DARK, noise(30, 20, 1) // 99, noise(30, 20, 3)),
    "16-bit": (np.where(DARK, 9, 251) * noise(30, 20, 3).astype(int) + 5).astype(np.uint16),
    "float": np.where(DARK, 0.5, np.abs(normal(30, 20, 3)) * 60).astype(np.float32),
}
STEPS = """imagenet keras-vgg minmax,rescale gray,gamma=2,rescale minmax,gamma=1.2 zscore percentile=2:99.5
    normalize=100:30@2,percentile=0:60@2,minmax@3,zscore@1 bands=3/1/1,zscore,minmax window=5:90 rescale,minmax"""


def windows(image):
    return lambda: iter(np.split(image, [10, 13]))


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(
    ("steps", "channels"), [*((steps, 3) for steps in STEPS.split()), ("zscore", 1), ("gamma=2", 1)]
)
def test_windows_agree_with_the_whole(image, steps, channels):
    steps, values = steps.split(","), IMAGES[image]
    steps = ["raw", *steps] if steps[0].startswith("normalize") else steps
    pinned = Preprocessor(window_steps(steps, channels, None, windows(values)), channels)
    found = np.concatenate([pinned(Pixels(window)) for window in windows(values)()])
    expected = Preprocessor(steps, channels)(Pixels(values))
    np.testing.assert_allclose(found, expected, atol=2e-6 * np.abs(expected).max())


def test_what_windows_cannot_do_is_refused():
    for step in ("clahe", "resize=8x8", "trim", "zscore=nonzero"):
        with pytest.raises(InvalidSettings, match=step):
            window_steps([step], 3, None, windows(IMAGES["8-bit"]))
    with pytest.raises(InvalidInput, match="rescale=4095"):
        window_steps(["rescale"], 3, None, windows(IMAGES["16-bit"] // 16))


def test_an_8_bit_image_needs_no_pass_for_plain_steps():
    def first_block_only():
        yield IMAGES["8-bit"]
        raise AssertionError("a second block was read")

    assert window_steps(["imagenet"], 3, 255, first_block_only) == ["imagenet"]
