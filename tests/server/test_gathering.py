import asyncio

from tileloom.server.scheduling.gathering import Gatherer


def test_few_callers_never_wait_many_gather_and_the_last_is_not_left_behind():
    async def main():
        woken = asyncio.Event()
        gatherer = Gatherer(woken.set)

        async def wakes(*jobs):
            """Whether each job, of so many rows, woke the device. All are then answered."""
            found, results = [], [asyncio.Future() for _ in jobs]
            for rows, result in zip(jobs, results, strict=True):
                woken.clear()
                gatherer.add(rows, result)
                found.append(woken.is_set())
            for result in results:
                result.set_result(None)
            await asyncio.sleep(0)
            return found

        assert await wakes(1, 1) == await wakes(1, 1) == [True, True]
        assert all(await wakes(*[64] * 8))
        assert await wakes(*[1] * 8) == [False, False, False, True] * 2
        await wakes(1)
        await asyncio.wait_for(woken.wait(), 30)
        assert await wakes(1) == [True]

    asyncio.run(main())
