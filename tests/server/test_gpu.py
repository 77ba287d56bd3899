"""What only a real GPU can show. `make test DEVICE=cuda` runs these, and all other tests, on it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tileloom.client import Client
from tileloom.server.runtime.device import OutOfMemory
from tileloom.server.runtime.discovery import choose_devices
from toys import flat_colour, graph, noise

pytestmark = pytest.mark.skipif(not os.environ.get("TILELOOM_DEVICE", "").startswith("cuda"), reason="needs a GPU")

TILINGS = [{"stride": 3, "tta": "d4"}, {"stride": 16, "edge": "pad"}, {"preset": "monai"}, {"preset": "nnunet"}]


@pytest.fixture(scope="module")
def on_cpu(models):
    with Client.local(models, device="cpu") as reference:
        yield reference


def test_calls_at_the_same_time_each_get_the_cpus_answer(client, on_cpu):
    """Every session has a stream of its own and all share one arena, so a missing wait would mix up images."""
    cases = [(noise(150 + seed, 200, 3, seed=seed), TILINGS[seed % 4]) for seed in range(48)]

    def answer(server, case):
        return server.segment("brightest", case[0], probabilities=True, **case[1]).probabilities

    with ThreadPoolExecutor(12) as pool:
        found = list(pool.map(answer, [client] * len(cases), cases))
    for case, probabilities in zip(cases, found, strict=True):
        np.testing.assert_allclose(probabilities, answer(on_cpu, case), atol=1e-5)


def test_a_tie_goes_to_the_first_class_as_on_a_cpu(client):
    assert (client.segment("brightest", flat_colour(0, 200, 200, side=40)).mask == 1).all()
    assert (client.segment("brightest", flat_colour(9, 9, 9, side=40)).mask == 0).all()


def test_running_out_of_memory_is_told_apart_and_survived():
    device = choose_devices("auto")[0]
    text = "(float[1] x, int64[2] shape) => (float[A,B] y) { y = Expand(x, shape) }"
    session, one = device.open_session(graph(text).SerializeToString()), np.ones(1, np.float32)
    with pytest.raises(OutOfMemory):
        device.run(session, {"x": one, "shape": np.array([2**20, 2**20])}, ["y"], to_host=False)
    assert device.run(session, {"x": one, "shape": np.array([2, 3])}, ["y"], to_host=True)[0].sum() == 6
