"""The queue for memory, on its own."""

import asyncio
import random

import pytest

from tileloom.core.limits import Limits
from tileloom.server.scheduling.admission import Admission, reserve
from tileloom.wire.errors import InvalidSettings, LimitExceeded, Overloaded


def with_admission(test):
    def run():
        asyncio.run(asyncio.wait_for(test(Admission(Limits(memory=100))), 30))

    return run


async def queued(admission, size, live=True):
    task = asyncio.create_task(admission.admit(size, live))
    await asyncio.sleep(0)
    return task


@with_admission
async def test_a_call_is_past_the_limit_or_fits_an_idle_server(admission):
    with await admission.admit(30):
        await reserve(70)
        await reserve(50)
        assert admission.used == 100
        with pytest.raises(LimitExceeded, match="--max-memory"):
            await reserve(71)
    assert admission.used == 0


@with_admission
async def test_small_calls_pass_a_large_one_only_within_what_it_leaves_over(admission):
    running = await admission.admit(50)
    large, passing, behind = [await queued(admission, size) for size in (80, 15, 15)]
    assert [task.done() for task in (large, passing, behind)] == [False, True, False]
    running.close()
    assert (await large).size == 80 and not behind.done()


@with_admission
async def test_a_full_queue_refuses_live_calls_and_a_stream_goes_second(admission):
    running = await admission.admit(100)
    first, second, refused = [await queued(admission, 60) for _ in range(3)]
    stream = await queued(admission, 60, live=False)
    assert isinstance(refused.exception(), Overloaded)
    for task in (first, stream, second):
        running.close()
        running = await task


@with_admission
async def test_memory_stays_reserved_until_the_work_ends(admission):
    with await admission.admit(60) as reservation:
        unpin = reservation.pin()
    following = await queued(admission, 60)
    assert not following.done()
    await asyncio.to_thread(unpin)
    assert (await following).size == admission.used == 60


@with_admission
async def test_nobody_waits_for_a_reply_that_is_never_read(admission):
    unread = await admission.admit(30)
    large, medium = await queued(admission, 90), await queued(admission, 50)
    admission.stall(unread)
    with pytest.raises(Overloaded):
        await large
    assert (await medium).size == 50


@with_admission
async def test_any_mix_of_calls_ends_within_the_limit(admission):
    rng, served = random.Random(0), []

    async def call(request, work, pauses):
        for _ in range(pauses[0]):
            await asyncio.sleep(0)
        with await admission.admit(request):
            for step, pause in zip((0, work), pauses[1:], strict=True):
                await reserve(step)
                assert admission.used <= 100
                for _ in range(pause):
                    await asyncio.sleep(0)
            served.append(work)

    for _ in range(200):
        sizes = [(rng.randrange(40), rng.randrange(61), rng.choices(range(12), k=3)) for _ in range(8)]
        tasks = [asyncio.create_task(call(*size)) for size in sizes]
        for _ in range(rng.randrange(20)):
            await asyncio.sleep(0)
        rng.choice(tasks).cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            assert isinstance(outcome, Overloaded | asyncio.CancelledError | None)
        assert admission.used == 0 and not admission.queue
    assert len(served) > 600


def test_a_size_may_have_a_unit(monkeypatch):
    sizes = {"2G": 2 * 10**9, "2Gi": 2**31, "500 MB": 5 * 10**8, "512MiB": 2**29, "1000": 1000}
    assert {text: Limits.from_environment(memory=text).memory for text in sizes} == sizes
    monkeypatch.setenv("TILELOOM_MAX_BYTES", "3M")
    assert Limits.from_environment().bytes == 3_000_000
    for text in ("2g", "0", "1.5G", "G"):  # Docker's 2g is 2Gi, and Kubernetes has no such unit.
        with pytest.raises(InvalidSettings, match="--max-memory must be a number of bytes, such as"):
            Limits.from_environment(memory=text)
