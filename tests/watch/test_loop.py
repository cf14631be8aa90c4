"""The order in which shots are served, and the delays after failures."""

import signal
from itertools import pairwise
from types import SimpleNamespace

import pytest

from delta.errors import InputError, LinkError, StoppedError
from delta.watch import loop
from delta.watch.loop import IncompleteFileError, PendingShot, WatchLoop

ONE = PendingShot(1)
TWO = PendingShot(2)


@pytest.fixture
def serve(config, clock, stop, monkeypatch):
    """Return a function that runs the loop for a fake duration, and returns each try's time."""
    monkeypatch.setattr(loop, "gc", SimpleNamespace(collect=lambda: None))

    def serve(waiting, handle, for_s, tick_s=0.25, poll=None):
        started_at = clock.now
        tries = []

        def wait(seconds):
            clock.now += tick_s
            if clock.now > started_at + for_s:
                stop.trip(StoppedError(signal.SIGTERM))
            stop.check()

        def handle_and_remove(pending, shot_stop, _helper_pool):
            tries.append((pending.shot, clock.now - started_at))
            handle(pending, shot_stop)
            waiting.remove(pending)

        monkeypatch.setattr(stop, "wait", wait)
        WatchLoop(config.watcher, lambda _: [], stop).serve(poll or waiting.copy, handle_and_remove)
        return tries

    return serve


def failing(error):
    def handle(_pending, shot_stop):
        shot_stop.trip(error)
        raise error

    return handle


def delays(tries):
    return [later - earlier for (_, earlier), (_, later) in pairwise(tries)]


def test_a_failed_shot_is_retried_after_doubling_delays_and_logged_once(serve, caplog):
    tries = serve([ONE], failing(InputError("wrong")), for_s=250, tick_s=1)
    assert delays(tries) == [31, 61, 121]
    assert caplog.messages == ["shot 1 is set aside for 30 s: wrong"]


def test_an_offered_shot_is_retried_sooner_up_to_a_limit(serve):
    tries = serve([PendingShot(1, is_offered=True)], failing(LinkError("cut")), for_s=50)
    assert delays(tries) == [0.75, 1.25, 2.25, 4.25, 8.25, 15.25, 15.25]


def test_a_new_shot_comes_before_a_retry(serve, clock):
    waiting = [ONE, TWO]
    failures = [InputError("wrong")]

    def handle(pending, _):
        if failures:
            raise failures.pop()
        if pending == TWO:
            clock.now += 60  # The retry of shot 1 is due after this.
            waiting.append(PendingShot(3))

    assert [shot for shot, _ in serve(waiting, handle, for_s=61)] == [1, 2, 3, 1]


def test_an_edit_of_the_config_ends_the_delay(serve, config):
    def handle(*_):
        if config.watcher.template.stft.nfft != 32:
            config.write(stft={"nfft": 32})
            raise InputError("wrong")

    assert serve([ONE], handle, for_s=5) == [(1, 0), (1, 0.5)]


@pytest.mark.parametrize(("for_s", "n_warnings"), [(2, 0), (10, 1)])
def test_an_incomplete_file_is_retried_quickly_and_at_first_quietly(
    serve, caplog, for_s, n_warnings
):
    tries = serve([ONE], failing(IncompleteFileError("truncated")), for_s)
    assert max(delays(tries)) <= 0.5
    assert len(caplog.messages) == n_warnings


def test_an_unexpected_error_is_logged_with_its_traceback(serve, caplog):
    serve([ONE], failing(KeyError("bug")), for_s=1)
    (record,) = caplog.records
    assert record.exc_info[0] is KeyError


def test_an_error_while_polling_is_logged_once_and_does_not_end_the_loop(serve, caplog):
    waiting = [ONE]
    errors = [LinkError("no route")] * 3

    def poll():
        if errors:
            raise errors.pop()
        return waiting

    assert len(serve(waiting, lambda *_: None, for_s=2, poll=poll)) == 1
    assert caplog.messages == ["no route"]


def test_a_signal_during_a_shot_is_raised(serve, stop):
    def handle(_, shot_stop):
        stop.trip(StoppedError(signal.SIGTERM))
        shot_stop.check()

    with pytest.raises(StoppedError):
        serve([ONE], handle, for_s=1)
