"""Two load generators for small calls: Python's gRPC client, and h2load, which leaves the cores to the server."""

import asyncio
import re
import struct
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import numpy as np
import psutil
import uvloop

from harness import timed

CALLERS = 32
_LONE_CALLS = 300


@dataclass
class Target:
    """One kind of call to one server, and its figures from each round."""

    address: str
    server: psutil.Process
    method: str
    request: bytes
    connections: int = 1
    figures: dict = field(default_factory=lambda: defaultdict(list))

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in (self.server, *self.server.children(recursive=True)))

    async def load(self, callers, seconds):
        """The number of calls that grpcio got answered."""

        async def caller(call):
            count = 0
            while time.perf_counter() < until:
                await call(self.request)
                count += 1
            return count

        own = [("grpc.use_local_subchannel_pool", 1)]
        channels = [grpc.aio.insecure_channel(self.address, own) for _ in range(self.connections)]
        until = time.perf_counter() + seconds
        calls = [channels[number % len(channels)].unary_unary(self.method) for number in range(callers)]
        counts = await asyncio.gather(*map(caller, calls))
        for channel in channels:
            await channel.close()
        return sum(counts)

    def h2load(self, callers, seconds, reply_bytes):
        """The milliseconds of each call that h2load got answered."""
        connections = min(self.connections, callers)
        with tempfile.TemporaryDirectory() as folder:
            body, log = Path(folder, "body"), Path(folder, "log")
            body.write_bytes(struct.pack(">BI", 0, len(self.request)) + self.request)
            words = ["h2load", f"-D{1000 * seconds:.0f}ms", f"-c{connections}", f"-m{callers // connections}"]
            words += [f"-d{body}", "-Hcontent-type: application/grpc", "-Hte: trailers", f"--log-file={log}"]
            printed = subprocess.check_output([*words, f"http://{self.address}{self.method}"], text=True, timeout=60)
            times = np.loadtxt(log, usecols=2) / 1000
        # h2load does not read gRPC's status, but a call that fails has no reply.
        if int(re.search(r"\((\d+)\) data", printed)[1]) < len(times) * (5 + reply_bytes):
            raise RuntimeError(f"not every call to {self.method} was answered:\n{printed}")
        return times

    def measure(self, seconds):
        figures, before = self.figures, self.cpu_seconds()
        elapsed, count = timed(uvloop.run, self.load(CALLERS, seconds))
        figures["rate", "grpcio"].append(count / elapsed)
        figures["cpu", "grpcio"].append(1e6 * (self.cpu_seconds() - before) / count)
        with grpc.insecure_channel(self.address) as channel:
            call = channel.unary_unary(self.method)
            reply_bytes, times = len(call(self.request)), [timed(call, self.request)[0] for _ in range(_LONE_CALLS)]
        figures["latency", "grpcio"].append(1000 * np.median(times))
        before = self.cpu_seconds()
        count = len(self.h2load(CALLERS, seconds, reply_bytes))
        figures["rate", "h2load"].append(count / seconds)
        figures["cpu", "h2load"].append(1e6 * (self.cpu_seconds() - before) / count)
        figures["latency", "h2load"].append(np.median(self.h2load(1, seconds / 3, reply_bytes)))
