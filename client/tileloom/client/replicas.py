"""One evaluation over several replicas: streams that count, and then one that merges."""

import itertools
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from typing import IO

from tileloom.client.evaluation import Exchange, Write, pack
from tileloom.client.report.result import Report
from tileloom.client.retry import Retry
from tileloom.v1.evaluate_pb2 import EvaluateRequest, EvaluateResponse, Example
from tileloom.wire.errors import InvalidInput, Overloaded, Unavailable
from tileloom.wire.messages import evaluate_to_message
from tileloom.wire.settings import Stage

Open = Callable[[Iterator[EvaluateRequest]], Iterator[EvaluateResponse]]

_UNANSWERED_MESSAGES = 4


def _parse(data: bytes, example: Example) -> int:
    return example.ParseFromString(data)


class _Spread:
    def __init__(self, open_stream: Open, exchange: Exchange, spool: IO[bytes], patience: float) -> None:
        self._open, self._exchange, self._spool, self._patience = open_stream, exchange, spool, patience
        self._fresh = exchange.messages()
        self._changed = threading.Condition()
        self._places: dict[int, tuple[int, int]] = {}
        """Where in the spool each answered example lies, ready to be merged."""
        self._errors: dict[int, str] = {}
        self._versions: set[str] = set()
        self.over = False

    def _settings(self, stage: Stage) -> EvaluateRequest:
        return EvaluateRequest(settings=evaluate_to_message(replace(self._exchange.settings, stage=stage)))

    def count(self) -> None:
        unanswered: list[dict[str, Example]] = []
        retry = Retry(self._patience)
        retry.run(lambda: None if self.over else self._count_once(unanswered, retry))

    def _count_once(self, unanswered: list[dict[str, Example]], retry: Retry) -> None:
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
                retry.progressed()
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
            for name in ("image", "prediction", "region"):
                sent.ClearField(name)
            if len(sent.truth_mask.array.shape) != 1:  # A vector stands for the true labels.
                sent.ClearField("truth_mask")
            if result.HasField("counts"):
                sent.counts.CopyFrom(result.counts)
            data = sent.SerializeToString()
            self._places[int(sent.id)] = (self._spool.tell(), len(data))
            self._spool.write(data)
            if result.HasField("error"):
                self._errors[int(sent.id)] = result.error.message
            self._exchange.announce(
                int(sent.id), {"error": result.error.message} if result.HasField("error") else {}, result
            )
        unanswered[:] = filter(None, unanswered)

    def merge(self) -> None:
        """Failed examples go too, with no counts, so that each has the place that one stream would give it."""

        def counted() -> Iterator[Write]:
            for _, (start, length) in sorted(self._places.items()):
                with self._changed:
                    self._spool.seek(start)
                    data = self._spool.read(length)
                yield partial(_parse, data)

        def merge_once() -> None:
            self._exchange.forget_answers()
            errors = dict(self._errors)
            for response in self._open(itertools.chain([self._settings("merge")], pack(counted()))):
                for result in response.results.results:
                    if int(result.id) in errors:
                        result.error.message = errors.pop(int(result.id))
                self._exchange.receive(response)

        retry = Retry(self._patience)
        retry.progressed()
        retry.run(merge_once)


def run_evaluation(open_stream: Open, exchange: Exchange, streams: int, patience: float) -> Report:
    """A single stream cannot be resumed. If it is lost, the run starts again in stages, which can."""
    if streams > 1:
        return _spread(open_stream, exchange, streams, patience)
    try:
        for response in open_stream(exchange.requests()):
            exchange.receive(response)
    except (Unavailable, Overloaded):
        if not (fresh := exchange.again()):
            raise
        return _spread(open_stream, fresh, 1, patience)
    return exchange.finish()


def _spread(open_stream: Open, exchange: Exchange, streams: int, patience: float) -> Report:
    started = time.perf_counter()
    with tempfile.TemporaryFile() as spool:
        work, pool = _Spread(open_stream, exchange, spool, patience), ThreadPoolExecutor(streams)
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
