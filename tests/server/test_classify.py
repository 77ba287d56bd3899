import asyncio
import itertools

import numpy as np
import pytest
from pytest import approx

from tileloom.client import Client, Example, InvalidInput, InvalidSettings, ModelFailure, NotFound
from tileloom.core.transforms.preprocess import Preprocessor
from tileloom.server import embedded
from toys import encode, flat_colour, graph, make_model, noise


def test_the_event_loop_serves_others_between_slices_of_many_thumbnails(client, monkeypatch):
    turns, read = [], Preprocessor.read_before_affine

    def noted(preprocess, image):
        if not turns or turns[-1] == "other":
            asyncio.get_running_loop().call_soon(turns.append, "other")
        turns.append("image")
        return read(preprocess, image)

    monkeypatch.setattr(Preprocessor, "read_before_affine", noted)
    colours = [(255, 0, 0), (0, 255, 0), (0, 0, 255)] * 50
    results = client.classify_many("colour", [encode(flat_colour(*colour)) for colour in colours])
    assert [result.label for result in results] == ["red", "green", "blue"] * 50
    assert max(len(list(run)) for _, run in itertools.groupby(turns)) == 16


def test_softmax_top_k_and_unknown(client):
    image = flat_colour(0, 255, 204, side=30)
    expected = np.exp([8, 6.4, 0]) / np.exp([8, 6.4, 0]).sum()
    result = client.classify("colour", image)
    assert (result.label, list(result.scores)) == ("green", ["green", "blue", "red"])
    assert list(result.scores.values()) == approx(expected, abs=1e-5)
    assert list(client.classify("colour", image, top_k=2).scores) == ["green", "blue"]
    assert client.classify("colour", image, threshold=0.9).label == "unknown"


def test_one_sigmoid_unit_is_two_classes(client):
    result = client.classify("bright", flat_colour(153, 153, 153))
    assert (result.label, result.score) == ("bright", approx(1 / (1 + np.exp(-0.8)), abs=1e-5))
    strict = client.classify("bright", flat_colour(153, 153, 153), threshold=0.9)
    assert (strict.label, strict.score) == ("dark", approx(1 - result.score))


def test_multilabel_chooses_any_number(client):
    assert client.classify("colours", flat_colour(255, 0, 200)).labels == ("red", "blue")
    assert client.classify("colours", flat_colour(255, 0, 200), threshold=0.95).labels == ("red",)
    assert client.classify("colours", flat_colour(0, 0, 0)).labels == ()


def test_each_image_has_its_own_outcome(client, tmp_path):
    good = [noise(8, 8, seed=seed) for seed in range(150)]
    bad = [b"", encode(good[0])[:60], tmp_path / "absent.png", np.zeros((8, 8), np.uint8)]
    results = client.classify_many("fragile-classifier", [*bad, *good])
    assert [type(result) for result in results[:4]] == [InvalidInput, InvalidInput, InvalidInput, ModelFailure]
    assert results[4:] == [client.classify("fragile-classifier", image) for image in good]


def test_items_marked_unknown_count_as_wrong(client):
    examples = [Example(flat_colour(255, 0, 0), label="red"), Example(flat_colour(20, 0, 0), label="red")]
    report = client.evaluate("colour", [*examples, Example(b"", label="skip")], threshold=0.9, ignore="skip").data
    assert (report["metrics"]["accuracy"], report["confusion"][0], report["ignored"]) == (0.5, [1, 0, 0, 1], 1)


def test_features_are_flattened_pooled_and_normalised(client):
    image = noise(8, 8, 3)
    maps = image.transpose(2, 0, 1) / 255
    expected = {"flatten": maps.ravel(), "average": maps.mean(axis=(1, 2)), "max": maps.max(axis=(1, 2))}
    for pooling, vector in expected.items():
        assert client.features("colour", image, layer="maps", pooling=pooling).vector == approx(vector, abs=1e-6)
    default = client.features("colour", image, normalize=True)
    assert default.layer == "flat"
    assert default.vector == approx(expected["average"] / np.linalg.norm(expected["average"]), abs=1e-6)
    with pytest.raises(NotFound, match="maps"):
        client.features("colour", image, layer="nonsense")
    with pytest.raises(InvalidSettings, match="segment"):
        client.features("identity", image)


def test_layers_past_the_one_asked_for_are_not_computed(tmp_path):
    # The last node fails for a picture brighter than the converter's probes, whose index is past the table.
    text = """(float[N,8,8] x) => (float[N,1,2] y) {
        early = Flatten(x)  low = ReduceMin<axes=[1]>(early)  index = Cast<to=7>(low)  y = Gather(table, index) }"""
    make_model(tmp_path / "m", graph(text, table=np.ones((200, 2))), "classify", "none", activation="softmax")
    white = np.full((8, 8), 255, np.uint8)
    with embedded(tmp_path / "m") as address, Client(address) as client:
        assert client.features("m", white, layer="early").vector.tolist() == [255] * 64
        with pytest.raises(ModelFailure) as failure:
            client.classify("m", white)
    assert ".cc" not in str(failure.value)


def test_an_error_in_the_callers_examples_reaches_the_caller(client):
    def examples():
        yield Example(flat_colour(255, 0, 0), label="red")
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        client.evaluate("colour", examples())


def test_labels_that_contradict_the_models_own_order_are_refused(client):
    labels = next(info.labels for info in client.models() if info.name == "colour")
    with pytest.raises(InvalidSettings, match="in another order"):
        client.evaluate("colour", [], labels=labels[::-1])
