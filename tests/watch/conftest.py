"""A config file that the tests edit, and a clock that they move."""

import json
import os

import pytest

from delta.config.loading import ConfigFile
from delta.watch import config_watcher, loop, shot_files
from delta.watch.config_watcher import ConfigWatcher
from tests.support.clock import FakeClock

SETTINGS = {"source": {"kind": "array", "path": "{shot}.npz"}, "transport": {"engine": "HDF5"}}


class WatchedConfig:
    """A config file and its watcher. The role's check raises `check_error` while that is set."""

    def __init__(self, path, clock):
        self.path = path
        self.check_error = None
        self._clock = clock
        self._n_writes = 0
        self.write()
        self.watcher = ConfigWatcher(ConfigFile(path), self._check, may_be_live=False)

    def write(self, text=None, **changes):
        self.path.write_text(text or json.dumps(SETTINGS | changes))
        self._n_writes += 1
        os.utime(self.path, (self._n_writes, self._n_writes))  # File times can be coarse.

    def edit(self, text=None, **changes):
        """Write the file, let it settle, and return whether the watcher accepts the edit."""
        self.write(text, **changes)
        assert not self.watcher.refresh()
        self._clock.now += 1
        return self.watcher.refresh()

    def _check(self, _config):
        if self.check_error:
            raise self.check_error


@pytest.fixture
def clock(monkeypatch):
    return FakeClock(monkeypatch, config_watcher, loop, shot_files)


@pytest.fixture
def config(tmp_path, clock):
    return WatchedConfig(tmp_path / "config.json", clock)
