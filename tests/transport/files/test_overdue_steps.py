"""The time limit on a step of a stream file, by a clock that the test moves."""

from types import SimpleNamespace

import pytest

from delta.runtime import stopwatch
from delta.transport.adios.engine import Engine
from delta.transport.outages import OverdueError


@pytest.fixture
def await_file(monkeypatch):
    """Return a function that waits up to 2 s for a helper, which replies after these pauses."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, process_time=lambda: 0.0)
    monkeypatch.setattr(stopwatch, "time", clock)

    def await_file(pauses_s):
        def wait(engine, seconds):
            if not pauses_s:
                return [engine]
            clock.now += pauses_s.pop()
            return []

        Engine.await_file(None, SimpleNamespace(wait=wait), "step 1", limit_s=2)

    return await_file


def test_only_the_time_for_which_the_role_was_awake_makes_a_step_overdue(await_file):
    await_file([0.1, 600, 0.1])
    with pytest.raises(OverdueError, match="after 2 s"):
        await_file([0.1] * 30)
