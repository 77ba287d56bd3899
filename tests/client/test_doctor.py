import socket

import pytest

from tileloom.client import checkup
from tileloom.server.runtime.discovery import has_gpu


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(checkup, "_TIMED_SECONDS", 0)


def test_every_rpc_is_compared_with_the_cpu_in_float32(cli):
    found = cli("doctor", "--precision", "fp16", "--json").json
    differences = {call["rpc"]: call["difference"] for call in found["calls"]}
    assert differences.keys() == {"Segment", "Classify", "ExtractFeatures", "Evaluate"}
    assert 0 < differences["Segment"] < 0.1 and all(call["rate"] > 0 for call in found["calls"])


@pytest.mark.parametrize("model", ["brightest", "colours", "pixels"])
def test_its_text_suits_a_bug_report(cli, models, model):
    text = cli("doctor", models / model).out
    assert "onnxruntime" in text and f"Model {model}:" in text and "Evaluate" in text
    assert str(models) not in text and f" {socket.gethostname()} " not in text


def test_a_wrong_answer_is_a_problem(cli, models, monkeypatch):
    monkeypatch.setattr("tileloom.client.cli.doctor._ALLOWED", {"fp16": 1e-9})
    assert "Problem: Segment of conv differs" in cli("doctor", models / "conv", "--precision", "fp16", status=1).out


@pytest.mark.skipif(has_gpu(), reason="there is a GPU")
def test_a_gpu_that_cannot_be_used_is_a_problem_and_the_versions_are_still_shown(cli, monkeypatch):
    monkeypatch.setattr("tileloom.server.runtime.discovery._count_gpus", lambda: 1)
    text = cli("doctor", status=1).out
    assert "onnxruntime:" in text and "Problem: cannot use --device cuda: this onnxruntime is the CPU build" in text
