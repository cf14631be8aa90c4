"""The search that follows a run: it is bounded, it can be stopped, and it never fails the run."""

import logging
import signal
import threading

import pytest

import delta
from delta.errors import PeerError, StoppedError
from delta.processor.detector import Detector
from delta.results import derive
from tests.support.planted import SETTINGS, planted_source
from tests.support.records import load, stored_run


@pytest.fixture
def configured(tmp_path, caplog):
    """Store the run "run", and return a function that makes its config with processor settings."""
    caplog.set_level(logging.INFO, "delta")
    source = planted_source(tmp_path, 8e3, has_crash=True)
    stored_run(tmp_path, source, **SETTINGS)
    return lambda **processor: load(tmp_path, source=source, processor=processor, **SETTINGS)


@pytest.fixture
def stuck(monkeypatch):
    """Make the search for modes hang, and return an event that is set once it does."""
    began, released = threading.Event(), threading.Event()

    def hang(_snapshot):
        began.set()
        released.wait(60)
        raise delta.DeltaError("released")

    monkeypatch.setattr(derive, "find_modes", hang)
    monkeypatch.setattr("delta.processor.detector.LEAVE_AFTER_S", 0.01)
    yield began
    released.set()


def listed(tmp_path):
    return delta.list_runs(tmp_path / "runs").iloc[0]


def test_a_run_with_gaps_is_searched_and_keeps_its_error(configured, stop, caplog, tmp_path):
    with (
        pytest.raises(PeerError),
        Detector(stop) as detector,
        detector.searching_after(configured(), "run"),
    ):
        raise PeerError("chunks did not come")
    assert caplog.messages[-1].startswith("run run: found 1 mode (at 8 kHz) and 1 crash, in ")
    assert listed(tmp_path).n_crash == 1


def test_it_can_be_switched_off(configured, stop, tmp_path):
    with Detector(stop) as detector:
        detector.search(configured(detect=False), "run")
    assert not (tmp_path / "runs/run/detections.json").exists()
    assert (tmp_path / "runs/run/overview.json").exists()


def test_a_failure_is_only_logged(configured, stop, caplog, monkeypatch, tmp_path):
    monkeypatch.setattr(derive, "find_events", lambda _snapshot: 1 / 0)
    with Detector(stop) as detector:
        detector.search(configured(), "run")
    assert "are not stored (ZeroDivisionError" in caplog.messages[-1]
    assert listed(tmp_path).status == "complete"


def test_a_search_that_hangs_is_left_at_the_time_limit(configured, stop, caplog, stuck):
    with Detector(stop) as detector:
        detector.search(configured(detect_timeout_s=0.2), "run")
    assert "took over processor.detect_timeout_s, 0.2 s" in caplog.messages[-1]


def test_the_caller_goes_on_and_a_signal_ends_the_wait(configured, stop, caplog, stuck):
    with Detector(stop) as detector:
        detector.search(configured(), "run")
        assert stuck.wait(30)
        assert not detector.is_idle
        stop.trip(StoppedError(signal.SIGTERM))
    assert "are not stored (interrupted by SIGTERM)" in caplog.messages[-1]
