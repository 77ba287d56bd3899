"""Twice the server's capacity, on loopback, with every kind of trouble mixed in."""

import asyncio
import io
import random
import shutil
import time
from collections import Counter
from contextlib import ExitStack, suppress

import numpy as np
from PIL import Image

from harness import serving, show, watching
from load import LIMIT, checking_health, png, read_slowly, repeating
from tileloom.client import AsyncClient, Client, DeadlineExceeded, Example, InvalidInput, Overloaded
from tileloom.client.calls import segment
from tileloom.server import embedded
from tileloom.v1 import vision_pb2


def expected_answers(folders, images):
    """Each version's probabilities for each image, from a server with nothing else to do."""
    answers = {}
    for folder in folders:
        with embedded(folder) as address, Client(address) as client:
            for index, image in enumerate(images):
                result = client.segment(folder.name, image, probabilities=True)
                answers[result.version, index] = result.probabilities
    return answers


async def capacity(address, images, seconds):
    async with AsyncClient(address) as client:
        until, done = time.monotonic() + seconds, 0

        async def caller():
            nonlocal done
            while time.monotonic() < until:
                await client.segment("live", images[done % len(images)], probabilities=True)
                done += 1

        await asyncio.gather(*(caller() for _ in range(4)))
    return done / seconds


async def overload(address, images, answers, rate, seconds, swap):
    """Calls arrive at this rate whatever becomes of them. Gives the count of each outcome."""
    outcomes, rng, running = Counter(), random.Random(0), set()

    async def call(client, index, fate):
        image = images[index][: None if fate != "corrupt" else 300]
        try:
            async with asyncio.timeout(0.02 if fate == "cancelled" else None):
                result = await client.segment("live", image, probabilities=True)
            right = fate != "corrupt" and np.allclose(result.probabilities, answers[result.version, index], atol=1e-5)
            outcomes[f"right, version {result.version}" if right else "WRONG"] += 1
        except Overloaded:
            outcomes["refused"] += 1
        except Exception as error:
            foreseen = isinstance(error, {"corrupt": InvalidInput, "cancelled": TimeoutError}.get(fate, ()))
            outcomes[fate if foreseen else f"WRONG: {error!r}"] += 1

    async with AsyncClient(address, patience=0) as client:
        started = time.monotonic()
        for number in range(int(rate * seconds)):
            await asyncio.sleep(started + number / rate - time.monotonic())
            fate = rng.choices(["whole", "corrupt", "cancelled"], [20, 1, 1])[0]
            running.add(task := asyncio.create_task(call(client, rng.randrange(len(images)), fate)))
            task.add_done_callback(running.discard)
            if number % int(rate * min(seconds / 4, 10)) == 0:
                swap()
        await asyncio.gather(*running)
    return outcomes


def heavy_calls(address):
    """By name, calls on a model that never changes. Each gives what must be the same every time."""
    examples = [Example(png(side), png(side, "L")) for side in (200, 300, 400, 500)] * 2
    probabilities = segment("light", png(1000), probabilities=True).request

    def large_image():
        with Client(address) as client:
            return client.segment("light", png(2000)).png

    def timeout():
        with Client(address, timeout=0.03) as client, suppress(DeadlineExceeded, Overloaded):
            client.segment("light", png(2000))

    def slow_reader():
        return vision_pb2.SegmentResponse.FromString(read_slowly(address, probabilities, 1)).probabilities.data

    def evaluate():
        with Client(address) as client:
            return client.evaluate("light", examples).metrics

    return {"large image": large_image, "timeout": timeout, "slow reader": slow_reader, "Evaluate": evaluate}


def checked(name, call):
    """The call, as one that says whether it gave what it gives now."""
    expected = call()

    def check():
        time.sleep(0.5)
        try:
            return name if call() == expected else f"WRONG: {name}"
        except Exception as error:
            return f"WRONG: {name}: {error!r}"

    return check


def run_soak(run):
    """The outcomes, the health checks' seconds, the memory samples, and the capacity in calls a second."""
    versions = [run.network(f"version-{seed}", "segment", 48, (32, 32), 2, seed=seed) for seed in (0, 1)]
    rng, images = np.random.default_rng(0), []
    for side in range(100, 180, 10):
        Image.fromarray(rng.integers(0, 256, (side, 128, 3), np.uint8)).save(file := io.BytesIO(), "PNG")
        images.append(file.getvalue())
    answers, live = expected_answers(versions, images), shutil.copytree(versions[0], run.scratch / "soak/live")
    run.network("soak/light", "segment", 256, (), 2)

    def swap():
        versions.reverse()
        shutil.copytree(versions[0], live, dirs_exist_ok=True, copy_function=shutil.copyfile)

    seconds = 60 * run.minutes
    with serving(run, live.parent, "--reload", 0.2, "--max-memory", LIMIT) as (address, server):
        rate = asyncio.run(capacity(address, images, min(seconds / 4, 5)))
        checks = [checked(name, call) for name, call in heavy_calls(address).items()]
        with watching(server) as memory, checking_health(address) as delays, ExitStack() as background:
            heavy = [background.enter_context(repeating(1, check)) for check in checks]
            outcomes = asyncio.run(overload(address, images, answers, 2 * rate, seconds, swap))
    for results in heavy:
        outcomes.update(results)
    return outcomes, delays, memory, rate


def soak(run):
    """twice the capacity, with corrupt files, timeouts, large images, slow readers, Evaluate and model swaps"""
    outcomes, delays, memory, rate = run_soak(run)
    show("capacity", rate, "calls/s")
    for outcome, count in sorted(outcomes.items()):
        print(f"  {outcome:<62}{count:>10}")
    show(f"the slowest of {len(delays):,} health checks", 1000 * max(delays), "ms")
    for number, part in enumerate(np.array_split(memory, 5), 1):
        show(f"peak memory in fifth {number}", max(part), "MB")
    if any(outcome.startswith("WRONG") for outcome in outcomes):
        raise SystemExit("some answers were wrong")
