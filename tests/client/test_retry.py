import pytest

from tileloom.client import InvalidInput, Overloaded, Unavailable
from tileloom.client.retry import Retry


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr("tileloom.client.retry.time", fake := Clock())
    return fake


def attempts(retry, error, progress=0):
    made = []

    def attempt():
        made.append(1)
        if len(made) <= progress:
            retry.progressed()
        raise error("no")

    with pytest.raises(error):
        retry.run(attempt)
    return len(made)


def test_a_lost_server_is_tried_a_few_times_and_for_longer_once_it_has_answered(clock):
    assert attempts(Retry(60), Unavailable) == 5 and clock.now <= 1.5
    assert attempts(Retry(60), Unavailable, progress=20) == 20 + 7


@pytest.mark.parametrize(("patience", "timeout", "seconds"), [(60, None, 60), (60, 10, 10), (0, None, 0)])
def test_an_overloaded_server_is_tried_until_patience_or_the_timeout_ends(clock, patience, timeout, seconds):
    attempts(Retry(patience, timeout), Overloaded)
    assert seconds - 3 <= clock.now <= seconds


def test_other_errors_are_final(clock):
    with pytest.raises(InvalidInput):
        Retry(60).pause(InvalidInput())
    assert attempts(Retry(60), InvalidInput) == 1
