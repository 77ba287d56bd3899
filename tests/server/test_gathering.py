"""Small calls that arrive together are worked on as one, and none can tell."""

import asyncio

import numpy as np
import pytest

from tileloom.client import AsyncClient, InvalidInput, ModelFailure, TileloomError
from tileloom.core.limits import Limits
from tileloom.server.scheduling import gathering
from tileloom.server.scheduling.admission import Admission, reserve
from tileloom.server.scheduling.gathering import Gatherer
from toys import encode, noise


class Doubler:
    """Keeps each group that it is given. A negative item fails its whole group, and 0 fails alone."""

    def __init__(self):
        self.gatherer, self.groups = Gatherer(Admission(Limits())), []

    async def work(self, items):
        self.groups.append(items)
        await asyncio.sleep(0)
        if min(items) < 0:
            raise ModelFailure("negative")
        return [2 * item or InvalidInput("zero") for item in items]

    def start(self, *items, key=lambda item: ""):
        self.groups.clear()
        return [asyncio.ensure_future(self.gatherer.run(key(item), item, self.work)) for item in items]

    async def run(self, *items, **options):
        return await asyncio.gather(*self.start(*items, **options), return_exceptions=True)


def with_eight_callers(test):
    async def main():
        doubler = Doubler()
        doubler.gatherer._callers = 8
        await asyncio.wait_for(test(doubler), 30)

    return lambda: asyncio.run(main())


def test_one_or_two_callers_never_wait(monkeypatch):
    monkeypatch.setattr(gathering, "_SECONDS_A_CALL", 1000)

    async def main():
        doubler = Doubler()
        for _ in range(3):
            assert await asyncio.wait_for(doubler.run(1, 2), 30) == [2, 4]
            assert doubler.groups == [[1], [2]]

    asyncio.run(main())


@with_eight_callers
async def test_many_callers_gather_and_the_last_is_not_left_behind(doubler):
    assert await doubler.run(*range(1, 8)) == list(range(2, 16, 2))
    assert doubler.groups == [[1, 2, 3, 4, 5, 6], [7]]
    assert doubler.gatherer._callers == 1


@with_eight_callers
async def test_only_calls_of_one_key_are_joined(doubler):
    assert await doubler.run(*range(1, 7), key=lambda item: item % 2) == list(range(2, 14, 2))
    assert doubler.groups == [[1, 3, 5], [2, 4, 6]]


@with_eight_callers
async def test_no_call_fails_for_anothers_sake(doubler):
    *good, bad = await doubler.run(1, 2, 3, 4, 5, -1)
    assert good == [2, 4, 6, 8, 10] and isinstance(bad, ModelFailure)
    *good, bad = await doubler.run(1, 2, 3, 4, 5, 0)
    assert good == [2, 4, 6, 8, 10] and isinstance(bad, InvalidInput)


@with_eight_callers
async def test_a_caller_that_leaves_is_not_worked_for_and_takes_no_other_along(doubler):
    first, *others = doubler.start(1, 2, 3)
    await asyncio.sleep(0)
    first.cancel()
    assert await asyncio.gather(*others) == [4, 6]
    assert doubler.groups == [[2, 3]]


@with_eight_callers
async def test_a_group_that_finds_no_memory_breaks_up_and_does_not_wait(doubler):
    admission, work = doubler.gatherer._admission, doubler.work

    async def reserving(items):
        await reserve(1)
        return await work(items)

    doubler.work = reserving
    await admission.admit(admission.total)
    assert await doubler.run(*range(1, 7)) == list(range(2, 14, 2))
    assert doubler.groups == [[item] for item in range(1, 7)]


@pytest.mark.parametrize("method", ["classify", "features"])
def test_each_of_many_callers_gets_what_it_would_alone(client, address, monkeypatch, method):
    rng = np.random.default_rng(0)
    images = [encode(rng.integers(0, 1 + rng.integers(256, size=3), (8 + n % 5, 8, 3), np.uint8)) for n in range(60)]
    images[7], images[30] = encode(noise(40, 40, 3))[:300], b"no picture"
    options = [{"threshold": 0.99}, {"top_k": 1}, {}] if method == "classify" else [{"normalize": True}, {}]
    sizes, run_group = [], Gatherer._run_group

    def describe(result):
        if isinstance(result, TileloomError):
            return str(result)
        values = list(result.scores.values()) if method == "classify" else result.vector.tolist()
        return getattr(result, "label", ""), pytest.approx(values, abs=1e-6)

    async def main():
        async with AsyncClient(address) as caller:
            call = getattr(caller, method)
            calls = (call("colour", image, **options[n % len(options)]) for n, image in enumerate(images))
            return await asyncio.gather(*calls, return_exceptions=True)

    many = getattr(client, f"{method}_many")
    alone = [many("colour", [image] * 2, **options[n % len(options)])[0] for n, image in enumerate(images)]
    monkeypatch.setattr(gathering, "_SECONDS_A_CALL", 0.02)
    monkeypatch.setattr(Gatherer, "_run_group", lambda *given: sizes.append(len(given[2])) or run_group(*given))
    monkeypatch.setattr(Gatherer, "_callers", property(lambda _: 32, lambda *_: None), raising=False)
    together = asyncio.run(main())
    assert max(sizes) > 2
    for found, expected in zip(map(describe, together), map(describe, alone), strict=True):
        assert found == expected if isinstance(found, str) else (found[0], found[1].expected) == expected
