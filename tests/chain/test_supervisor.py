import signal
import sys

import pytest

from delta.chain import supervisor
from delta.errors import DeltaError, InputError, StoppedError


def test_a_role_that_never_starts_does_not_hold_up_a_failed_run(stop, monkeypatch):
    monkeypatch.setattr(supervisor, "SIGNAL_AFTER_S", 0)
    monkeypatch.setattr(supervisor, "KILL_UNREADY_AFTER_S", 0.2)
    commands = {
        "generator": [sys.executable, "-c", "print('a cause'); exit(3)"],
        "processor": [sys.executable, "-c", "import signal; signal.pause()"],
    }
    shown = []
    with pytest.raises(DeltaError, match="the generator died with status 3"):
        supervisor.supervise(commands, stop, print, shown.append)
    assert shown == ["a cause"]


@pytest.fixture
def signal_at_once(monkeypatch):
    monkeypatch.setattr(supervisor, "SIGNAL_AFTER_S", 0)


def role(*lines):
    """Return the command of a stand-in for a role, which runs these lines of Python."""
    preamble = [
        "import os, signal, sys",
        "from delta.runtime.status_channel import announce",
        "from delta.runtime.status_events import *",
    ]
    return [sys.executable, "-c", "\n".join([*preamble, *lines])]


def waiting_role(exit_status=1):
    """Return the command of a role that waits for a signal, and prints its name."""
    return role(
        "signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})",
        "announce(Ready(os.getpid()))",
        "print(signal.sigwait({signal.SIGINT, signal.SIGTERM}).name)",
        "announce(Failed('interrupted', 1, True))",
        f"sys.exit({exit_status})",
    )


def test_output_is_shown_unread_and_only_the_processors_progress_counts(stop):
    like_an_event = '@delta {"type":"Progressed","done":9,"total":9}'
    commands = {
        "generator": role("announce(Progressed(7, 7))", "announce(Delivered())"),
        "processor": role(
            f"print({like_an_event!r}, flush=True)",
            "os.write(2, b'half of ')",
            "announce(Progressed(1, 2))",
            "os.write(2, b'a line\\n\\xff without an end')",
            "announce(Progressed(2, 2))",
        ),
    }
    shown = []
    progress = []
    supervisor.supervise(commands, stop, lambda *counts: progress.append(counts), shown.append)
    assert shown == [like_an_event, "half of a line", "\ufffd without an end"]
    assert progress == [(1, 2), (2, 2)]


@pytest.mark.usefixtures("signal_at_once")
def test_the_first_cause_is_raised_with_its_exit_status_and_the_other_roles_are_stopped(stop):
    commands = {
        "generator": waiting_role(),
        "processor": role("announce(Failed('nfft is wrong: lower it', 2, False))", "sys.exit(2)"),
    }
    shown = []
    with pytest.raises(InputError, match=r"^the processor failed: nfft is wrong: lower it$"):
        supervisor.supervise(commands, stop, print, shown.append)
    assert shown == ["SIGTERM"]


@pytest.mark.usefixtures("signal_at_once")
def test_a_role_that_is_killed_is_named_before_those_that_only_noticed(stop):
    commands = {
        "generator": role("os.kill(os.getpid(), signal.SIGKILL)"),
        "processor": waiting_role(),
    }
    with pytest.raises(DeltaError, match="the generator died with status -9"):
        supervisor.supervise(commands, stop, print, print)


@pytest.mark.parametrize(
    ("death", "n_starts"),
    [
        ("os._exit(3)", 2),
        ("os._exit(9)", 2),  # As MPICH's launcher may, when a rank has exited by itself.
        ("os._exit(137)", 1),
        ("signal.raise_signal(9)", 1),
    ],
)
def test_a_processor_is_restarted_once_after_a_crash_and_not_after_a_kill(
    stop, monkeypatch, death, n_starts
):
    monkeypatch.setattr(supervisor, "count_out_of_memory_kills", lambda: 0)
    processor = role(
        "announce(Ready(os.getpid()))",
        "announce(Progressed(1, 8))",
        "print('started', flush=True)",
        death,
    )
    shown = []
    with pytest.raises(DeltaError, match="the processor died"):
        supervisor.supervise({"processor": processor}, stop, print, shown.append)
    assert shown == ["started"] * n_starts


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_stop_reaches_a_role_once_it_is_ready(stop, number):
    stop.trip(StoppedError(number))
    shown = []
    with pytest.raises(StoppedError):
        supervisor.supervise({"processor": waiting_role()}, stop, print, shown.append)
    assert shown == ["SIGINT" if number == signal.SIGINT else "SIGTERM"]


@pytest.mark.usefixtures("signal_at_once")
def test_roles_that_serve_many_shots_end_together(stop):
    commands = {"generator": role("announce(Delivered())"), "processor": waiting_role(0)}
    shown = []
    supervisor.supervise(commands, stop, print, shown.append, is_endless=True)
    assert shown == ["SIGTERM"]
