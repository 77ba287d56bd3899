"""Overload, faults, reloading and shutting down."""

import queue
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import numpy as np
import pytest

from harness import Run
from processes import eventually, get, logged, served
from soak import run_soak
from tileloom.client import Client, DeadlineExceeded, Example, Overloaded, TileloomError
from tileloom.client.calls import segment
from tileloom.server import Limits, ServerSettings, in_background
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.session import Session
from tileloom.v1 import vision_pb2_grpc
from toys import channel_means, flat_colour, make_model, noise, save


@contextmanager
def limited(models, **limits):
    settings = ServerSettings(models, "127.0.0.1:0", limits=Limits(**limits), drain_seconds=0)
    with in_background(settings) as address, Client(address) as client:
        yield client


class Valve:
    """Holds each batch at the device, and keeps its size."""

    def __init__(self, monkeypatch):
        self.batches, self.permits, run = queue.Queue(), threading.Semaphore(0), Session.run

        def held(session, batch, device=0):
            self.batches.put(batch)
            assert self.permits.acquire(timeout=30)
            return run(session, batch, device)

        monkeypatch.setattr(Session, "run", held)

    def open(self):
        self.permits.release(10**6)


def test_admission_goes_by_memory_and_the_client_honours_the_hint(models, monkeypatch):
    large, small = noise(500, 500), noise(16, 16)
    with limited(models / "conv", memory=10**7) as client, ThreadPoolExecutor() as pool:
        valve = Valve(monkeypatch)
        first = pool.submit(client.segment, "conv", large)
        valve.batches.get(timeout=30)
        with grpc.insecure_channel(client.address) as channel, pytest.raises(grpc.RpcError) as refusal:
            vision_pb2_grpc.VisionServiceStub(channel).Segment(segment("conv", large).request)
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert dict(refusal.value.trailing_metadata())["grpc-retry-pushback-ms"] == "100"

        pauses = []
        monkeypatch.setattr(
            "tileloom.client.clients.time.sleep", lambda pause: (pauses.append(pause), valve.open(), first.result())
        )
        with Client(client.address, patience=0) as impatient:
            admitted = pool.submit(impatient.segment, "conv", small)
            assert client.segment("conv", large).png == first.result().png
            assert admitted.result().tiles == 1
        assert pauses and min(pauses) >= 0.1


def test_a_small_call_waits_no_more_than_two_batches_of_a_large_one(client, monkeypatch):
    valve, queued = Valve(monkeypatch), threading.Event()
    with ThreadPoolExecutor() as pool:
        large = pool.submit(client.segment, "identity", np.zeros((2336, 3504), np.uint8), stride=16)
        valve.batches.get(timeout=30)
        from tileloom.server.scheduling.batcher import Batcher

        def submit(batcher, session, inputs, caller, original=Batcher.submit):
            future = original(batcher, session, inputs, caller)
            if inputs.any():
                queued.set()
            return future

        monkeypatch.setattr(Batcher, "submit", submit)
        small = pool.submit(client.segment, "identity", np.full((16, 16), 255, np.uint8))
        assert queued.wait(30)
        valve.permits.release(2)
        assert small.result(timeout=30).mask.all() and not large.done()
        valve.open()


def test_a_deadline_stops_the_work(models, tmp_path):
    with served(models / "conv", tmp_path / "log") as server, Client(server.address, timeout=0.5) as client:
        with pytest.raises(DeadlineExceeded):
            client.segment("conv", noise(1900, 1900), stride=1)
        eventually(lambda: server.metric("calls_in_flight") == server.metric("queue_depth") == 0)
        assert server.metric("tiles_total") < 10**6
        assert server.metric("reserved_bytes") == server.metric("requests_total", status="OK") == 0


def test_an_idle_stream_is_ended_and_streams_cannot_take_every_place(models):
    opened, release = threading.Event(), threading.Event()

    def stalled():
        yield Example(noise(8, 8), noise(8, 8) > 9)
        release.wait(30)

    with limited(models / "conv", idle=1, calls=4) as client, ThreadPoolExecutor() as pool:
        idle = pool.submit(client.evaluate, "conv", stalled(), on_item=lambda row: opened.set())
        assert opened.wait(30)
        with pytest.raises(Overloaded, match="streams"):
            client.evaluate("conv", [])
        assert client.segment("conv", noise(8, 8)).tiles == 1
        with pytest.raises(DeadlineExceeded, match="--max-idle"):
            idle.result()
        release.set()


def test_running_out_of_device_memory_splits_the_batch(client, models, monkeypatch):
    class Small:
        def __init__(self, *arguments, open_session=Device.open_session):
            self.session = open_session(*arguments)

        def run(self, outputs, feed):
            if len(feed["x"]) > 5:
                raise RuntimeError("BFCArena: Failed to allocate memory for requested buffer of size 1")
            return self.session.run(outputs, feed)

    monkeypatch.setattr(Device, "open_session", lambda *arguments: Small(*arguments))
    with limited(models / "conv") as cramped:
        assert cramped.segment("conv", noise(80, 80)).png == client.segment("conv", noise(80, 80)).png


def test_callers_never_see_the_servers_own_errors(client, monkeypatch, caplog):
    monkeypatch.setattr("tileloom.server.rpc.replies.mask_png", lambda *_: open("/secret/path"))  # noqa: PTH123, SIM115
    with pytest.raises(TileloomError, match="its log has the details") as failure:
        client.segment("conv", noise(8, 8))
    assert "secret" not in str(failure.value) and "/secret/path" in caplog.text


def test_sigterm_drains_and_exits_with_0(models, tmp_path):
    def examples():
        yield Example(noise(8, 8), noise(8, 8) > 9)
        eventually(lambda: server.metric("calls_in_flight") == 1)
        server.process.terminate()
        eventually(lambda: get(f"http://{server.plain}/readyz")[0] == 503)
        yield Example(noise(8, 8), noise(8, 8) > 9)

    with served(models / "conv", tmp_path / "log") as server, Client(server.address) as client:
        assert client.evaluate("conv", examples()).data["count"] == 2
        assert server.process.wait(30) == 0


def test_models_change_without_a_restart(models, tmp_path):
    live, red = shutil.copytree(models / "colour", tmp_path / "live/m"), flat_colour(255, 0, 0)
    turned = make_model(tmp_path / "new", channel_means(1.0), "classify", labels=["blue", "green", "red"]).folder
    with served(live.parent, tmp_path / "log", "--reload", 0.05) as server, Client(server.address) as client:

        def examples():
            yield Example(red, label="red")
            eventually(lambda: server.metric("calls_in_flight") == 1)
            for count, content in enumerate((b"broken", (turned / "model.onnx").read_bytes()), 1):
                (live / "model.onnx").write_bytes(content)
                eventually(lambda count=count: server.metric("model_loads_total", outcome="failure") == count)
                assert (client.classify("m", red).label, server.metric("model_broken")) == ("red", 1)
            shutil.copyfile(turned / "model.toml", live / "model.toml")
            eventually(lambda: client.classify("m", red).label == "blue")
            yield Example(red, label="red")

        assert client.evaluate("m", examples()).metrics["accuracy"] == 1
        assert (server.metric("model_broken"), server.metric("model_info")) == (0, 1)
        live.rename(live.with_name("renamed"))
        eventually(lambda: [info.name for info in client.models()] == ["renamed"])
    assert any(line["level"] == "error" and line["model"] == "m" for line in logged(tmp_path / "log"))


@pytest.mark.parametrize(("command", "out"), [("segment", "masks"), ("classify", "scores.csv"), ("features", "f.npz")])
def test_an_interrupted_run_resumes(cli, models, tmp_path, monkeypatch, command, out):
    count = 12 if command == "segment" else 200
    for index in range(count):
        save(tmp_path / f"in/{index}.png", noise(8, 8, 3, seed=index))
    call = (command, models / ("identity" if command == "segment" else "colour"), tmp_path / "in", "--out")
    method = "segment" if command == "segment" else f"{command}_many"
    original, sent, broken = getattr(Client, method), [], True

    def flaky(client, model, images, **options):
        paths = images if isinstance(images, list) else [images]
        if broken and int(paths[-1].stem) == count - 1:
            raise KeyboardInterrupt
        sent.extend(paths * (not broken))
        return original(client, model, images, **options)

    cli(*call, tmp_path / "clean" / out)
    monkeypatch.setattr(Client, method, flaky)
    cli(*call, tmp_path / "resumed" / out, status=130)
    broken = False
    time.sleep(0.01)
    save(tmp_path / "in/0.png", noise(8, 8, 3))  # A file that was touched is done again.
    assert "Resuming" in cli(*call, tmp_path / "resumed" / out).err
    assert tmp_path / "in/0.png" in sent and len(sent) < count / 2

    def contents(root):
        files = [path for path in root.rglob("*") if path.is_file()]
        return {p.name: np.load(p)["features"].tolist() if p.suffix == ".npz" else p.read_bytes() for p in files}

    assert contents(tmp_path / "resumed") == contents(tmp_path / "clean")


def test_a_short_soak(tmp_path):
    outcomes, _, _, _ = run_soak(Run(None, "cpu", tmp_path, minutes=0.1))
    assert not [outcome for outcome in outcomes if outcome.startswith("WRONG")]
    assert sum(outcome.startswith("right") for outcome in outcomes) == 2
    assert outcomes["corrupt"] and outcomes["cancelled"]
