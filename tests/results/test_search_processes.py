"""A search that is shared with child processes finds the same, whatever becomes of them."""

import os
from functools import partial

import psutil
import pytest

from delta.results import search_processes as module
from delta.results.events import find_events
from delta.results.modes.search import find_modes
from delta.results.run import snapshot_of
from delta.results.search_processes import map_in_processes, search_processes
from tests.support.planted import planted_run
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SAMPLES_PER_CHILD", 1)
    monkeypatch.setattr(module, "question_threads", lambda: 2)
    return snapshot_of(planted_run(tmp_path, mode_hz=25e3, has_crash=True, detect=False))


def in_child(function, parent, flag, item):
    """Call the function in a child. The parent waits until one has begun, and returns None."""
    if os.getpid() == parent:
        wait_for(flag.exists, "a child to take an item")
        return None
    flag.touch()
    return function(item)


def search(snapshot):
    return find_modes(snapshot), find_events(snapshot)


def fail(how):
    if how == "exit":
        os._exit(1)
    raise ValueError(how)


def test_a_child_finds_what_the_parent_does_and_is_ended(snapshot, tmp_path):
    before = set(psutil.Process().children())
    task = partial(in_child, search, os.getpid(), tmp_path / "flag")
    with search_processes(snapshot):
        own, childs = map_in_processes(task, [snapshot] * 2, "searching")
    assert (own, childs) == (None, search(snapshot))
    assert (len(childs[0].modes), len(childs[1].events)) == (1, 1)
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(("how", "cause"), [("exit", "it has ended"), ("odd", "ValueError: odd")])
def test_the_parent_does_what_a_child_fails_at(snapshot, tmp_path, caplog, how, cause):
    task = partial(in_child, fail, os.getpid(), tmp_path / "flag")
    with search_processes(snapshot):
        assert map_in_processes(task, [how] * 3, "searching") == [None] * 3
    assert f"without one of its processes: {cause}" in caplog.text
