import signal
import threading
from contextlib import closing

import pytest

from delta.errors import LinkError, StoppedError
from delta.runtime import stop as stop_module
from delta.runtime.stop import Stop, WakeEvent, stop_on_signals


def test_a_wait_returns_what_is_ready(stop):
    with closing(WakeEvent()) as first, closing(WakeEvent()) as second:
        second.set()
        second.set()
        assert stop.wait(first, second) == [second]
        second.clear()
        assert stop.wait(first, second, seconds=0) == []


def test_another_thread_ends_a_wait_and_the_first_reason_is_kept(stop):
    thread = threading.Thread(target=stop.trip, args=[LinkError("first")])
    thread.start()
    with pytest.raises(LinkError, match="first"):
        stop.wait(seconds=1e12)
    thread.join()
    stop.trip(LinkError("second"))
    with pytest.raises(LinkError, match="first"):
        stop.check()


def test_a_stop_reaches_children_but_not_parents(stop):
    with closing(Stop(stop)) as child, closing(Stop(child)) as grandchild:
        child.trip(LinkError("broken"))
        assert stop.wait(seconds=0) == []
        with pytest.raises(LinkError, match="broken"):
            grandchild.wait()


def test_work_that_never_waits_stops_at_its_next_report(stop):
    reports = []
    report = stop.checking(lambda *counts: reports.append(counts))
    report(1, 3)
    stop.trip(StoppedError(signal.SIGTERM))
    with pytest.raises(StoppedError):
        report(2, 3)
    assert reports == [(1, 3)]


@pytest.mark.parametrize(
    ("number", "name"), [(signal.SIGINT, "Ctrl-C"), (signal.SIGTERM, "SIGTERM")]
)
def test_a_signal_becomes_the_reason_and_the_old_handler_returns(number, name):
    before = signal.getsignal(number)
    with stop_on_signals() as stop:
        signal.raise_signal(number)
        with pytest.raises(StoppedError, match=f"interrupted by {name}"):
            stop.wait()
    assert signal.getsignal(number) == before


@pytest.mark.parametrize(("same_press_s", "n_quits"), [(1e6, 0), (-1, 1)])
def test_only_a_separate_second_ctrl_c_quits_at_once(monkeypatch, same_press_s, n_quits):
    monkeypatch.setattr(stop_module, "SAME_SIGNAL_WITHIN_S", same_press_s)
    quits = []
    with stop_on_signals(lambda: quits.append(True)):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
    assert len(quits) == n_quits


def test_a_hang_up_stays_ignored_under_nohup():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_on_signals() as stop:
            signal.raise_signal(signal.SIGHUP)
            assert stop.reason is None
    finally:
        signal.signal(signal.SIGHUP, before)
