"""One evaluation over several replicas: streams that count, and then one that merges."""

import itertools
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import IO

from tileloom.client.evaluation import Exchange, pack
from tileloom.client.report.result import Report
from tileloom.v1.evaluate_pb2 import EvaluateRequest, EvaluateResponse, Example
from tileloom.wire.errors import InvalidInput, Overloaded, Unavailable
from tileloom.wire.messages import evaluate_to_message
from tileloom.wire.settings import Stage

Open = Callable[[Iterator[EvaluateRequest]], Iterator[EvaluateResponse]]

_UNANSWERED_MESSAGES = 4
_ATTEMPTS = 8


class _Spread:
    def __init__(self, open_stream: Open, exchange: Exchange, spool: IO[bytes]) -> None:
        self._open, self._exchange, self._spool = open_stream, exchange, spool
        self._fresh = pack(exchange.examples())
        self._changed = threading.Condition()
        self._places: dict[int, tuple[int, int]] = {}
        """Where in the spool each answered example lies, ready to be merged."""
        self._errors: dict[int, str] = {}
        self._versions: set[str] = set()
        self.over = False

    def _settings(self, stage: Stage) -> EvaluateRequest:
        return EvaluateRequest(settings=evaluate_to_message(replace(self._exchange.settings, stage=stage)))

    def _persist(self, stream: Callable[[], None]) -> None:
        """Open the stream again after its replica was lost or busy, for as long as anything gets answered."""
        failures = 0
        while not self.over:
            answered = len(self._places)
            try:
                return stream()
            except (Unavailable, Overloaded):
                failures = 1 if len(self._places) > answered else failures + 1
                if failures == _ATTEMPTS:
                    raise
            time.sleep(0.05 * 2**failures * random.uniform(0.5, 1))

    def count(self) -> None:
        unanswered: list[dict[str, Example]] = []
        self._persist(lambda: self._count_once(unanswered))

    def _count_once(self, unanswered: list[dict[str, Example]]) -> None:
        """Each entry of `unanswered` is what is left of one message. Those are sent first."""
        alive = True
        again = [EvaluateRequest(examples={"examples": list(left.values())}) for left in unanswered]

        def fresh() -> EvaluateRequest | None:
            with self._changed:
                # Holding back leaves the rest of the data set to whichever replica is free.
                self._changed.wait_for(lambda: not alive or len(unanswered) < _UNANSWERED_MESSAGES)
                request = next(self._fresh, None) if alive and not self.over else None
                if request:
                    unanswered.append({example.id: example for example in request.examples.examples})
                return request

        try:
            for response in self._open(itertools.chain([self._settings("count")], again, iter(fresh, None))):
                with self._changed:
                    self._keep(response, unanswered)
                    self._changed.notify_all()
        finally:
            with self._changed:
                alive = False
                self._changed.notify_all()
        if unanswered:
            raise Unavailable("a stream ended before it had answered everything")

    def _keep(self, response: EvaluateResponse, unanswered: list[dict[str, Example]]) -> None:
        self._versions.add(response.results.model.version)
        if len(self._versions) > 1:
            raise InvalidInput(f"the replicas serve different models ({', '.join(sorted(self._versions))})")
        for result in response.results.results:
            sent = next(left for left in unanswered if result.id in left).pop(result.id)
            counted = Example(id=sent.id, truth_labels=sent.truth_labels, group=sent.group, counts=result.counts)
            data = counted.SerializeToString()
            self._places[int(sent.id)] = (self._spool.tell(), len(data))
            self._spool.write(data)
            if result.HasField("error"):
                self._errors[int(sent.id)] = result.error.message
            self._exchange.announce(int(sent.id), {"error": result.error.message} if result.HasField("error") else {})
        unanswered[:] = filter(None, unanswered)

    def merge(self) -> None:
        """Failed examples go too, with no counts, so that each has the place that one stream would give it."""

        def counted() -> Iterator[Example]:
            for _, (start, length) in sorted(self._places.items()):
                with self._changed:
                    self._spool.seek(start)
                    data = self._spool.read(length)
                yield Example.FromString(data)

        def merge_once() -> None:
            for response in self._open(itertools.chain([self._settings("merge")], pack(counted()))):
                for result in response.results.results:
                    if int(result.id) in self._errors:
                        result.error.message = self._errors[int(result.id)]
                self._exchange.receive(response, announce=False)

        self._persist(merge_once)


def spread(open_stream: Open, exchange: Exchange, streams: int) -> Report:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as spool:
        work, pool = _Spread(open_stream, exchange, spool), ThreadPoolExecutor(streams)
        try:
            for counter in wait([pool.submit(work.count) for _ in range(streams)], return_when=FIRST_EXCEPTION).done:
                counter.result()
            if not exchange.failure:
                work.merge()
        finally:
            work.over = True
            pool.shutdown(wait=False)
    report = exchange.finish()
    report.data["seconds"] = time.perf_counter() - started
    return report
