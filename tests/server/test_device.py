"""The device's faults and options. Where only a GPU can fail in some way, the CPU is made to fail with its words."""

import threading

import numpy as np
import onnxruntime
import pytest

from tileloom.client import Client, ModelFailure, Unavailable
from tileloom.core.model import kernels
from tileloom.server import ServerSettings, in_background
from tileloom.server.runtime import discovery
from tileloom.server.runtime.cost import estimate_cost
from tileloom.server.runtime.device import Device
from toys import convolution, graph, noise

ILLEGAL_ADDRESS = (
    "[ONNXRuntimeError] : 1 : FAIL : CUDA failure 700: an illegal memory access was encountered ; GPU=0 ; "
    "hostname=secret-host ; file=/onnxruntime_src/core/providers/cuda/cuda_call.cc ; line=123 ; expr=cudaMemcpy"
)


def test_a_batch_that_ran_out_of_memory_is_never_tried_again(client, models, monkeypatch):
    expected, refused, run = client.segment("conv", noise(80, 80)).png, [], Device._run_bound

    def cramped(device, session, feed, *options):
        if len(feed.get("x", ())) > 5:
            refused.append(len(feed["x"]))
            raise RuntimeError("BFCArena: Failed to allocate memory for requested buffer of size 1")
        return run(device, session, feed, *options)

    monkeypatch.setattr(Device, "_run_bound", cramped)
    with in_background(ServerSettings(models / "conv", "127.0.0.1:0", "cpu")) as address, Client(address) as small:
        assert [small.segment("conv", noise(80, 80)).png for _ in range(3)] == [expected] * 3
    assert refused == [81, 40, 20, 10]


class Failing:
    def run(self, *_):
        raise RuntimeError(ILLEGAL_ADDRESS)


@pytest.mark.parametrize(("probe", "error"), [(None, ModelFailure), (ILLEGAL_ADDRESS, Unavailable)])
def test_a_gpu_is_lost_only_if_its_probe_fails_too_and_callers_learn_no_host_name(monkeypatch, probe, error):
    lost = threading.Event()
    monkeypatch.setattr(Device, "probe", lambda _: probe)
    with pytest.raises(error) as failure:
        Device(0, on_lost=lost.set).run(Failing(), {}, ["y"], to_host=True)
    assert lost.is_set() == (error is Unavailable)
    assert "secret-host" not in str(failure.value) and "/" not in str(failure.value)


def test_the_probe_runs_a_kernel_of_onnxruntimes_own():
    assert Device().probe() is None
    assert b"Mul" in kernels.probe().graph


def test_nodes_that_a_gpu_session_leaves_on_the_cpu_are_counted():
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = onnxruntime.InferenceSession(kernels.probe().graph, options, ["CPUExecutionProvider"])
    assert Device(0).nodes_on_cpu(session) == {"Conv": 1, "Mul": 1}


def test_only_half_precision_sessions_leave_the_tensor_cores_on():
    assert [Device.cuda(0).providers(half, False)[0][1]["use_tf32"] for half in (False, True)] == [0, 1]


def test_what_onnxruntime_prints_while_it_loads_cuda_goes_to_the_log(monkeypatch, capsys, caplog):
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn.so.9"))
    with caplog.at_level("INFO"):
        discovery._load_cuda_libraries()
    assert capsys.readouterr().out == "" and "libcudnn" in caplog.text


def test_a_networks_cost_comes_from_its_graph():
    cost = estimate_cost(convolution(classes=5).SerializeToString(), (1, 1, 16, 16))
    assert (cost.multiplications, cost.activation_bytes) == (5 * 9, 4 * (1 + 16))


def test_int8_weights_do_not_count_as_activations():
    text = "(float[N,64] x) => (float[N,64] y) { w = DequantizeLinear(q, step) y = MatMul(x, w) }"
    dense = graph(text, q=np.ones((64, 64), np.int8), step=np.float32(0.1))
    cost = estimate_cost(dense.SerializeToString(), (1, 64))
    assert (cost.multiplications, cost.activation_bytes) == (64, 8)


def test_the_cost_is_known_past_arithmetic_on_shapes():
    enlarging = graph(
        """(float[N,1,H,W] x) => (float[N,1,A,B] y) <int64[4] times = {1, 1, 16, 16}, int64[4] over = {1, 1, 4, 4}> {
            shape = Shape(x) larger = Mul(shape, times) sizes = Div(larger, over) y = Resize(x, , , sizes) }"""
    )
    assert estimate_cost(enlarging.SerializeToString(), (1, 1, 64, 64)).activation_bytes == pytest.approx(68, abs=0.1)


def test_only_bytes_reach_the_device_for_an_8_bit_picture(client, monkeypatch):
    sent, run = set(), Device.run

    def watched(device, session, feed, *options):
        sent.update(value.dtype.name for value in feed.values() if isinstance(value, np.ndarray) and value.size >= 192)
        return run(device, session, feed, *options)

    monkeypatch.setattr(Device, "run", watched)
    client.classify("colour", noise(8, 8, 3))
    client.features("colour", noise(8, 8, 3), layer="output")
    client.segment("brightest", noise(16, 16, 3))
    assert sent == {"uint8"}
