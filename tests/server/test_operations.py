"""Overload, faults, reloading and shutting down."""

import os
import queue
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from harness import Run
from processes import eventually, get, logged, served
from soak import run_soak
from tileloom.client import (
    Client,
    DeadlineExceeded,
    Example,
    InvalidInput,
    NotFound,
    Overloaded,
    TileloomError,
    Unavailable,
)
from tileloom.core.limits import count_cores
from tileloom.server import Limits, ServerSettings, embedded, in_background
from tileloom.server.runtime.session import Session
from toys import channel_means, flat_colour, make_model, noise, save


@contextmanager
def limited(models, **limits):
    settings = ServerSettings(models, "127.0.0.1:0", limits=Limits(**limits), drain_seconds=0)
    with in_background(settings) as address, Client(address) as client:
        yield client


class Valve:
    """Holds each batch at the device, and keeps its size. Those on a CPU's further cores wait until it is opened."""

    def __init__(self, monkeypatch):
        self.batches, self.permits, run = queue.Queue(), threading.Semaphore(0), Session.run
        self._opened = threading.Event()

        def held(session, batch, *options):
            assert not threading.current_thread().name.startswith("core-") or self._opened.wait(30)
            self.batches.put(batch)
            assert self.permits.acquire(timeout=30)
            return run(session, batch, *options)

        monkeypatch.setattr(Session, "run", held)

    def open(self):
        self._opened.set()
        self.permits.release(10**6)


def test_a_small_call_waits_no_more_than_two_batches_of_a_large_one(client, monkeypatch):
    valve, queued = Valve(monkeypatch), threading.Event()
    with ThreadPoolExecutor() as pool:
        large = pool.submit(client.segment, "identity", np.zeros((2336, 3504), np.uint8), stride=16)
        valve.batches.get(timeout=30)
        from tileloom.server.scheduling.batcher import Batcher

        def submit(batcher, session, inputs, caller, original=Batcher.submit, **options):
            future = original(batcher, session, inputs, caller, **options)
            if len(inputs) == 1:
                queued.set()
            return future

        monkeypatch.setattr(Batcher, "submit", submit)
        small = pool.submit(client.segment, "identity", np.full((16, 16), 255, np.uint8))
        assert queued.wait(30)
        valve.permits.release(3)  # The third is for its own.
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
            client.evaluate("conv", iter([]))
        assert client.segment("conv", noise(8, 8)).tiles == 1
        with pytest.raises(DeadlineExceeded, match="--max-idle"):
            idle.result()
        release.set()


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


def test_draining_waits_for_neither_a_health_watch_nor_a_fit(tmp_path):
    code = """
import sys, threading
from tileloom.client.cli import main
from tileloom.server.scheduling.engine import Engine
start = Engine.__init__
def busy(engine, *arguments):
    start(engine, *arguments)
    if sys.argv[-1] == "0":
        engine._background.submit(threading.Event().wait)
Engine.__init__ = busy
main()"""
    for drain in (600, 0):
        with (
            served(None, tmp_path / "log", "--drain", drain, program=("-c", code)) as server,
            grpc.insecure_channel(server.address) as channel,
        ):
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
            server.process.terminate()
            assert server.process.wait(30) == 0
            if drain:
                assert [reply.status for reply in watch] == [health_pb2.HealthCheckResponse.NOT_SERVING]


def test_a_lost_gpu_fails_the_liveness_check_and_ends_the_server(models, tmp_path):
    code = """
from tileloom.client.cli import main
from tileloom.server.rpc import servicer
async def lose(engine, *arguments, original=servicer.classify_live):
    await engine.offload(engine.devices[0].on_lost)
    return await original(engine, *arguments)
servicer.classify_live = lose
main()"""

    def examples():
        eventually(lambda: server.metric("calls_in_flight") == 1)
        client.classify("colour", flat_colour(0, 0, 0))
        eventually(lambda: get(f"http://{server.plain}/livez")[0] == 503)
        yield Example(flat_colour(0, 0, 0), label="red")

    with served(models / "colour", tmp_path / "log", program=("-c", code)) as server, Client(server.address) as client:
        client.evaluate("colour", examples())
        assert server.process.wait(30) == 1 and "the GPU has failed" in server.log.read_text()


@pytest.mark.parametrize("damage", ["graph", "checksum"])
def test_a_broken_model_is_left_out_at_the_start_as_in_a_reload(models, tmp_path, damage):
    shutil.copytree(models / "colour", tmp_path / "live/good")
    bad = shutil.copytree(models / "colour", tmp_path / "live/bad")
    (bad / "model.onnx").write_bytes(b"broken" if damage == "graph" else (models / "colours/model.onnx").read_bytes())
    with limited(bad.parent) as client:
        assert [info.name for info in client.models()] == ["good"]
        with pytest.raises(NotFound, match="could not be loaded"):
            client.classify("bad", flat_colour(0, 0, 0))
    with pytest.raises(InvalidInput, match=r"bad/model\.onnx"), limited(bad):
        pass


def test_a_lost_folder_changes_nothing_and_an_empty_server_is_not_ready(models, tmp_path):
    root, odd = tmp_path / "live", os.fsdecode(b"caf\xe9")
    shutil.copytree(models / "colour", root / odd)
    with served(root, tmp_path / "log", "--reload", 0.05) as server, Client(server.address) as client:

        def state():
            with grpc.insecure_channel(server.address) as channel:
                health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
            names = [info.name for info in client.models()]
            return names, get(f"http://{server.plain}/readyz")[0], health, server.metric("model_broken")

        assert state() == (["caf\\xe9"], 200, 1, 0)
        root.rename(tmp_path / "away")
        eventually(lambda: state() == (["caf\\xe9"], 200, 1, 1))
        root.mkdir()
        eventually(lambda: state() == ([], 503, 2, 0))
        (tmp_path / "away" / odd).rename(root / "back")
        eventually(lambda: state() == (["back"], 200, 1, 0))


def test_an_error_does_not_end_reloading(monkeypatch):
    looks = threading.Semaphore(0)
    monkeypatch.setattr("tileloom.server.registry.Registry.refresh", lambda _: (looks.release(), 1 / 0))
    with in_background(ServerSettings(listen="127.0.0.1:0", reload_seconds=0.01)):
        assert looks.acquire(timeout=30) and looks.acquire(timeout=30)


@pytest.mark.parametrize("name", ["long" * 40, "a b%41?#,é"])
def test_the_embedded_server_starts_under_any_temporary_folder(tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / name))
    with embedded() as address, Client(address) as client:
        assert client.models() == []


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_threads_follow_the_cpu_quota(tmp_path, monkeypatch, files, cores):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.delenv("TILELOOM_THREADS", raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert count_cores(tmp_path) == cores
    monkeypatch.setenv("TILELOOM_THREADS", "5")
    assert count_cores(tmp_path) == 5


@pytest.mark.slow
def test_a_frozen_replica_is_left_within_20_seconds(models, tmp_path):
    with (
        served(models / "colour", tmp_path / "a") as frozen,
        served(models / "colour", tmp_path / "b") as healthy,
        Client(f"{frozen.address},{healthy.address}") as both,
        Client(frozen.address) as alone,
        ThreadPoolExecutor() as pool,
    ):
        eventually(lambda: both.models() and frozen.metric("requests_total"))
        alone.models()
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            calls = [pool.submit(client.models) for client in (alone, *[both] * 4)]
            assert not wait(calls, timeout=20).not_done
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert isinstance(calls[0].exception(), Unavailable) and all(call.result() for call in calls[1:])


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


@pytest.mark.slow
def test_a_short_soak(tmp_path):
    outcomes, _, _, _ = run_soak(Run(None, "cpu", tmp_path, minutes=0.1))
    assert not [outcome for outcome in outcomes if outcome.startswith("WRONG")]
    assert sum(outcome.startswith("right") for outcome in outcomes) == 2
    assert all(outcomes[name] for name in ("corrupt", "cancelled", "large image", "slow reader", "Evaluate"))
