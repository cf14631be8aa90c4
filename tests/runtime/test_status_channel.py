import select

import pytest

from delta.errors import DeltaError, InputError
from delta.runtime.progress import progress
from delta.runtime.status_channel import CHANNEL_VARIABLE, announce, open_status_channel
from delta.runtime.status_events import (
    Delivered,
    Failed,
    Progressed,
    Ready,
    decode_event,
    encode_event,
)

EVENTS = [Ready(7), Delivered(), Failed("two\nlines: 温度", 2, False), Progressed(1, 2)]


@pytest.fixture
def channel(monkeypatch):
    with open_status_channel() as channel:
        monkeypatch.setenv(CHANNEL_VARIABLE, channel.environment[CHANNEL_VARIABLE])
        yield channel


def test_events_arrive_whole_and_once(channel):
    assert all(map(announce, EVENTS))
    assert select.select(channel.sockets, [], [], 0)[0] == channel.sockets
    assert list(channel.receive()) == EVENTS
    assert list(channel.receive()) == []


def test_progress_that_nobody_reads_neither_blocks_nor_crowds_out_a_failure(channel):
    assert not all(announce(Progressed(done, 10**6)) for done in range(10**6))
    failure = Failed("the disk is full: free some space", 1, False)
    assert announce(failure)
    assert failure in list(channel.receive())


def test_an_event_with_another_token_is_ignored(channel, monkeypatch):
    name = channel.environment[CHANNEL_VARIABLE].partition(":")[0]
    monkeypatch.setenv(CHANNEL_VARIABLE, f"{name}:other")
    assert announce(Delivered())
    assert list(channel.receive()) == []


def test_a_role_goes_on_without_a_supervisor(monkeypatch):
    monkeypatch.delenv(CHANNEL_VARIABLE, raising=False)
    assert not announce(Delivered())
    with open_status_channel() as channel:
        monkeypatch.setenv(CHANNEL_VARIABLE, channel.environment[CHANNEL_VARIABLE])
    assert not announce(Delivered())


def test_a_supervised_role_sends_its_progress_and_prints_nothing(channel, capsys):
    with progress("stored") as report:
        report(3, 5)
    assert list(channel.receive()) == [Progressed(3, 5)]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("event", EVENTS, ids=lambda event: type(event).__name__)
def test_an_event_as_a_line(event):
    line = encode_event(event)
    assert "\n" not in line
    assert decode_event(f"other output {line}\n") == event
    assert decode_event(line[:-1]) is None


@pytest.mark.parametrize("error_class", [DeltaError, InputError])
def test_a_failure_keeps_its_exit_status(error_class):
    error = Failed("why", error_class.exit_status, False).as_error("it failed: ")
    assert (type(error), str(error)) == (error_class, "it failed: why")
