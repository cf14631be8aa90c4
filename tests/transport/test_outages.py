"""How long an end waits for its peer, on a clock that the tests set."""

from types import SimpleNamespace

import pytest

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.transport import outages
from delta.transport.outages import GaveUpError, ReconnectPolicy

HOP = Hop("relay", HopSettings(redial_s=60))


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(outages, "time", clock)
    return clock


def test_the_limit_runs_from_the_start_of_an_outage(clock, caplog):
    policy = ReconnectPolicy(HOP, "sender", None)
    clock.now = 1000
    policy.check()  # The first wait has no limit.
    for clock.now, cause in [(1000, "cut"), (1030, "cut"), (1059, "refused")]:
        policy.note_outage(cause)
        policy.check()
    assert len(caplog.messages) == 2
    clock.now = 1060
    with pytest.raises(GaveUpError, match=r"lost the sender.*\(refused\).*relay\.redial_s"):
        policy.check()
    policy.note_contact()
    policy.check()
    assert (policy.is_connected, policy.outage) == (True, None)


def test_a_role_can_keep_waiting_beyond_the_limit(clock):
    answers = [True, False]
    policy = ReconnectPolicy(HOP, "receiver", lambda: answers.pop(0))
    policy.note_outage("cut")
    clock.now = 1000
    policy.check()
    with pytest.raises(GaveUpError):
        policy.check()
