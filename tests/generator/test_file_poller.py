"""Which shots a generator under `--watch` takes to be ready."""

import json
import os

import h5py
import pytest

from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.generator.pollers import N_RECHECKED_SHOTS, FilePoller
from delta.generator.source_supplier import Pacing
from delta.generator.watch import watch_generator
from delta.model.checksums import checksum
from delta.watch import shot_files
from delta.watch.config_watcher import ConfigWatcher
from delta.watch.journal import Journal
from tests.support.changes import overwrite
from tests.support.clock import FakeClock


class Folder:
    """A watched folder, in which a shot's files must stay unchanged for one second."""

    def __init__(self, path, clock):
        self.clock = clock
        config = path / "config.json"
        source = {"kind": "array", "path": "{shot}.h5"}
        config.write_text(json.dumps({"source": source, "watch": {"still_s": 1}}))
        configs = ConfigWatcher(ConfigFile(config), lambda _: None, may_be_live=False)
        self.journal = Journal(configs.template, "generator")
        self.poller = FilePoller(configs, self.journal, first_shot=2)

    def ready(self):
        return {pending.shot: pending.version for pending in self.poller.poll()}

    def ready_later(self):
        """Poll until the files, and then those that they link to, count as unchanged."""
        for _ in range(2):
            self.ready()
            self.clock.now += 1
        return self.ready()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return Folder(tmp_path, FakeClock(monkeypatch, shot_files))


def test_a_shot_is_ready_once_its_file_has_stopped_growing(folder, tmp_path):
    for shot in (1, 2, 3):
        (tmp_path / f"{shot}.h5").write_text("a")
    assert not folder.ready()
    folder.clock.now += 1
    (tmp_path / "3.h5").write_text("ab")
    assert list(folder.ready()) == [2]
    assert list(folder.ready_later()) == [2, 3]


def test_only_the_latest_finished_shots_are_sent_again_if_they_change(folder, tmp_path):
    for shot in range(2, N_RECHECKED_SHOTS + 3):
        (tmp_path / f"{shot}.h5").write_text("a")
    folder.journal.write(folder.ready_later())
    assert not folder.ready_later()
    for shot in (2, 3):
        (tmp_path / f"{shot}.h5").write_text("ab")
    assert list(folder.ready_later()) == [3]


def test_a_file_that_keeps_its_size_and_modification_time_is_sent_again(folder, tmp_path):
    (tmp_path / "2.h5").write_text("a")
    folder.journal.write(folder.ready_later())
    overwrite(tmp_path / "2.h5", b"b")
    assert list(folder.ready_later()) == [2]


def test_a_shot_in_the_releases_journal_is_not_sent_again(folder, tmp_path):
    (tmp_path / "2.h5").write_text("a")
    os.utime(tmp_path / "2.h5", ns=(5, 5))
    folder.journal.write({2: checksum(b"[(1, 5)]")})
    assert not folder.ready_later()
    os.utime(tmp_path / "2.h5", ns=(6, 6))
    assert list(folder.ready_later()) == [2]


def test_a_linked_file_belongs_to_its_shot(folder, tmp_path):
    with h5py.File(tmp_path / "2.h5", "w") as master:
        master["ECEI/ECEI_GT0101"] = h5py.ExternalLink("/gone/part.h5", "/ECEI/ECEI_GT0101")
    without_part = folder.ready_later()
    (tmp_path / "part.h5").write_text("a")
    assert not folder.ready()
    assert folder.ready_later()[2] != without_part[2]


def test_a_path_without_the_shot_number_is_refused(tmp_path, stop):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"source": {"kind": "array", "path": "one.npz"}}))
    with pytest.raises(InputError, match="nothing to watch for"):
        watch_generator(ConfigFile(config), Pacing(), stop)
