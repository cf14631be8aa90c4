import sys

import pytest

from delta.chain import supervisor
from delta.errors import DeltaError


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
