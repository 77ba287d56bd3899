"""Concurrency, driven by holding each batch at the device until the test lets it go."""

import asyncio
import gc
import queue
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

from tileloom.client import AsyncClient, Client, InvalidInput, ModelFailure
from tileloom.server import ServerSettings, in_background
from tileloom.server.monitoring.metrics import Metrics
from tileloom.server.runtime.device import Device
from tileloom.server.runtime.session import Session
from tileloom.server.scheduling.batcher import Batcher, Caller
from toys import encode, noise


class Gate:
    """Stands in for a session: doubles its inputs, one batch each time it is let through."""

    def __init__(self, size):
        self.size, self.arrived, self.permits = size, queue.Queue(), threading.Semaphore(0)

    name = "gate"

    def padding(self, count, shape, full):
        return 0

    def batch_sizes(self, shape):
        return (self.size,)

    def run(self, batch, device, route, full):
        self.arrived.put(batch.tolist())
        assert self.permits.acquire(timeout=30)
        if (batch < 0).any():
            raise ModelFailure("negative")
        return batch * 2

    async def next_batch(self):
        self.permits.release()
        return await asyncio.to_thread(self.arrived.get, timeout=30)


def with_busy_batcher(test):
    async def main():
        batcher, gate = Batcher(Metrics(), [Device()]), Gate(4)
        batcher.submit(gate, np.array([0]), Caller())
        assert await asyncio.to_thread(gate.arrived.get, timeout=30) == [0]
        try:
            await test(lambda rows, live=True: batcher.submit(gate, np.array(rows), Caller(live)), gate)
        finally:
            gate.permits.release(100)
            batcher.close()

    return lambda: asyncio.run(main())


@with_busy_batcher
async def test_a_small_call_joins_the_next_batch_of_a_large_one(submit, gate):
    large, small = submit(list(range(10, 20))), submit([1])
    assert await gate.next_batch() == [10, 11, 1, 12]
    gate.permits.release(10)
    assert (await small).tolist() == [2]
    assert (await large).tolist() == list(range(20, 40, 2))


@with_busy_batcher
async def test_live_calls_go_before_an_evaluations(submit, gate):
    submit([5, 6, 7, 8], live=False)
    submit([1, 2, 3])
    assert await gate.next_batch() == [1, 2, 3, 5]


@with_busy_batcher
async def test_an_evaluation_gets_a_turn_while_live_calls_fill_every_batch(submit, gate):
    submit([5, 6, 7, 8], live=False)
    submit([1] * 400)
    assert [await gate.next_batch() for _ in range(2)] == [[1] * 4, [5, 6, 7, 8]]


@with_busy_batcher
async def test_cancelled_work_is_dropped(submit, gate):
    submit([5, 6, 7, 8]).cancel()
    submit([1])
    assert await gate.next_batch() == [1]


@with_busy_batcher
async def test_an_input_that_breaks_the_model_fails_alone(submit, gate):
    bad, good = submit([-1]), submit([1])
    gate.permits.release(10)
    assert (await good).tolist() == [2]
    with pytest.raises(ModelFailure):
        await bad


def test_three_callers_share_batches_and_do_not_disturb_each_other(client, address, monkeypatch):
    image = noise(70, 90)
    alone = client.segment("conv", image, stride=1, probabilities=True)
    shared, submitted = threading.Event(), set()
    both_queued, submit, run = threading.Event(), Batcher.submit, Session.run

    def note_caller(self, session, inputs, caller, **options):
        future = submit(self, session, inputs, caller, **options)
        submitted.add(caller)
        if len(submitted) == 2:
            both_queued.set()
        return future

    def run_when_both_wait(self, batch, *options):
        assert both_queued.wait(30)
        white = (batch.value.numpy() == 1).all(axis=(1, 2, 3))
        if white.any() and not white.all():
            shared.set()
        return run(self, batch, *options)

    monkeypatch.setattr(Session, "suits_one_core", lambda *_: False)
    monkeypatch.setattr(Batcher, "submit", note_caller)
    monkeypatch.setattr(Session, "run", run_when_both_wait)

    async def main():
        async with AsyncClient(address) as caller:
            quitter = asyncio.create_task(caller.segment("conv", np.full((1500, 1500), 255, np.uint8), stride=1))
            third = asyncio.create_task(caller.segment("conv", image, stride=1, probabilities=True))
            with pytest.raises(InvalidInput, match="damaged"):
                await caller.segment("conv", encode(image)[:500])
            assert await asyncio.to_thread(shared.wait, 30)
            assert quitter.cancel()
            return await third

    together = asyncio.run(main())
    assert together.png == alone.png
    np.testing.assert_array_equal(together.probabilities, alone.probabilities)


@pytest.mark.parametrize(
    ("cores", "quiet", "steps"),
    [
        # Each step: the rows, the milliseconds that they take, and whether the event loop should run them.
        (2, True, [(1, 0.1, False), (1, 0.1, True), (2, 0.3, True), (4, 0.3, False), (1, 9, True), (1, 0.1, False)]),
        (2, True, [(16, 1, False), (1, 1, False)]),  # One row may be padded to sixteen.
        (2, True, [(16, 0.01, False), (17, 0.01, False)]),  # More than a batch.
        (2, False, [(8, 0.1, False), (8, 0.1, False), (1, 0.1, False)]),
        (1, False, [(8, 1, False), (12, 1.5, True), (7, 1, False), (16, 2.3, False), (16, 1, False), (16, 1, True)]),
    ],
)
def test_the_event_loop_runs_a_batch_itself_only_if_the_last_shows_it_to_be_quick(monkeypatch, cores, quiet, steps):
    clock, on_loop = [0.0], []

    def run(batch, *_):
        on_loop.append(threading.current_thread() is threading.main_thread())
        clock[0] += steps[len(on_loop) - 1][1] / 1000 if len(on_loop) <= len(steps) else 0
        return batch * 2

    async def main():
        batcher, gate = Batcher(Metrics(), [Device()], cores, is_quiet=lambda: quiet), Gate(16)
        gate.run = run
        for rows, _, _ in steps:
            assert (await batcher.submit(gate, np.ones(rows), Caller())).tolist() == [2] * rows
        batcher.close()

    monkeypatch.setattr("tileloom.server.scheduling.batcher.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr("tileloom.server.scheduling.batcher._IDLE_SECONDS", 1000)
    asyncio.run(main())
    assert on_loop[: len(steps)] == [expected for _, _, expected in steps]


def with_two_busy_cores(test):
    """Each job tells its name when it starts, and ends when the test lets it."""

    async def main():
        batcher, gate, started, ends = Batcher(Metrics(), [Device()], cores=2), Gate(4), queue.Queue(), {}

        def submit(name, caller, held=None):
            ends[name] = threading.Event()
            return batcher.submit_to_core(
                gate, lambda _, held=held: started.put(name) or ends[name].wait(30), 1, caller
            )

        async def after(name):
            ends[name].set()
            return await asyncio.to_thread(started.get, timeout=30)

        first = Caller()
        submit("a", first), submit("b", first)
        assert {await asyncio.to_thread(started.get, timeout=30) for _ in range(2)} == {"a", "b"}
        try:
            await test(submit, after)
        finally:
            for end in ends.values():
                end.set()
            batcher.close()

    return lambda: asyncio.run(main())


@with_two_busy_cores
async def test_callers_take_turns_at_a_free_core(submit, after):
    large = Caller()
    for name in ("large 1", "large 2", "large 3"):
        submit(name, large)
    submit("gone", Caller()).cancel()
    submit("small", Caller())
    assert [await after(name) for name in ("a", "large 1", "small")] == ["large 1", "small", "large 2"]


@with_two_busy_cores
async def test_a_cancelled_job_lets_go_of_its_arrays_without_the_collector(submit, after):
    array = np.zeros(1)
    held = weakref.ref(array)
    submit("gone", Caller(), array).cancel()
    submit("next", Caller())
    del array
    gc.disable()
    try:
        assert await after("a") == "next" and held() is None
    finally:
        gc.enable()


@with_two_busy_cores
async def test_a_free_core_goes_to_a_live_call_first_and_then_to_an_evaluation(submit, after):
    live = Caller()
    submit("evaluation", Caller(live=False)), submit("live 1", live), submit("live 2", live)
    assert [await after(name) for name in ("a", "live 1")] == ["live 1", "evaluation"]


@pytest.mark.parametrize("options", [{}, {"tta": "d4"}, {"region": np.tri(150, 200, dtype=bool)}])
def test_blocks_on_cores_of_their_own_give_the_bits_of_shared_batches(models, monkeypatch, options):
    monkeypatch.setenv("TILELOOM_THREADS", "3")
    jobs, submit = [], Batcher.submit_to_core
    monkeypatch.setattr(Batcher, "submit_to_core", lambda *arguments: jobs.append(1) or submit(*arguments))
    settings = ServerSettings(models / "conv", "127.0.0.1:0", [Device(batch_bytes=2**18)])
    with in_background(settings) as bound, Client(bound) as client:
        apart = client.segment("conv", noise(150, 200), probabilities=True, **options)
        count = len(jobs)
        monkeypatch.setattr(Session, "suits_one_core", lambda *_: False)
        shared = client.segment("conv", noise(150, 200), probabilities=True, **options)
    assert len(jobs) == count > 12
    assert apart.tiles == shared.tiles
    np.testing.assert_array_equal(apart.probabilities, shared.probabilities)


def test_padded_batches_on_two_devices_give_the_same_answer(client, models, monkeypatch):
    """The GPU's way of batching, on the CPU provider."""
    shapes, run, sides = set(), Device.run, (10, 30, 75, 200)
    expected = [client.segment("conv", noise(side, side), probabilities=True).probabilities for side in sides]

    def watched(device, session, feed, *options):
        shapes.update(len(batch) for name, batch in feed.items() if name == "x")
        return run(device, session, feed, *options)

    monkeypatch.setattr(Device, "run", watched)
    devices = [Device(batch_bytes=2**21, pads_batches=True), Device(batch_bytes=2**21 + 1, pads_batches=True)]
    with in_background(ServerSettings(models / "conv", "127.0.0.1:0", devices)) as bound, Client(bound) as padded:
        warmed = set(shapes)
        for side, answer in zip(sides, expected, strict=True):
            found = padded.segment("conv", noise(side, side), probabilities=True).probabilities
            np.testing.assert_allclose(found, answer, atol=1e-6)
        assert shapes == warmed == {1, 4, 16, 64}
        shapes.clear()
        padded.segment("conv", noise(210, 210))
    assert shapes == {64}, "an image of many batches should give the network one shape"
