"""How shots are found in folders and at senders, and how finished ones are remembered."""

from types import SimpleNamespace

import pytest

from delta.config.hops import hops
from delta.errors import InputError, StoreError
from delta.watch import upstream_poller
from delta.watch.journal import Journal
from delta.watch.loop import PendingShot
from delta.watch.shot_files import ANY_SHOT, FileStability, find_shots
from delta.watch.upstream_poller import UpstreamPoller


def test_shots_are_found_in_numerical_order_where_all_their_numbers_agree(tmp_path):
    folder = tmp_path / "[a+b]"  # These characters are special in a glob and in a regex.
    for name in ("10/s010.h5", "9/s009.h5", "8/s007.h5", "6/s6x.h5", "5/s5.h5.part"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).touch()
    found = find_shots(folder / f"{ANY_SHOT}/s{ANY_SHOT}.h5")
    assert list(found.items()) == [(9, folder / "9/s009.h5"), (10, folder / "10/s010.h5")]


def test_a_fingerprint_is_given_only_after_the_files_have_stopped_changing(tmp_path, clock):
    files = [tmp_path / "a", tmp_path / "missing"]
    files[0].write_text("a")
    stability = FileStability()
    assert stability.fingerprint(files, 1) is None
    clock.now += 1
    first = stability.fingerprint(files, 1)
    assert first
    files[1].touch()
    assert stability.fingerprint(files, 1) is None
    clock.now += 1
    assert stability.fingerprint(files, 1) not in (None, first)


def test_a_journal_keeps_its_order_over_a_restart_and_belongs_to_one_role(config):
    template = config.watcher.template
    Journal(template, "generator").write({5: "a", 3: "b"})
    assert list(Journal(template, "generator").shots.items()) == [(5, "a"), (3, "b")]
    assert not Journal(template, "processor").shots


@pytest.mark.parametrize(
    ("text", "remedy"), [("{", "delete it"), ('{"version": 3, "shots": {}}', "newer release")]
)
def test_an_unusable_journal_is_refused(config, text, remedy):
    journal = Journal(config.watcher.template, "generator")
    journal.write({1: "a"})
    journal.path.write_text(text)
    with pytest.raises(InputError, match=remedy):
        Journal(config.watcher.template, "generator")


def test_a_shot_counts_as_finished_even_if_the_journal_cannot_be_written(config):
    journal = Journal(config.watcher.template, "generator")
    journal.path.mkdir(parents=True)
    with pytest.raises(StoreError, match="cannot write"):
        journal.write({1: "a"})
    assert journal.shots == {1: "a"}


def test_a_finished_stream_is_found_again_only_if_it_is_written_anew(config, stop):
    def poll_after_restart():
        return list(UpstreamPoller(config.watcher, hops, "processor", stop).poll())

    streams = {shot: hops(config.watcher.for_shot(shot))[0].folder for shot in (1, 2)}
    for stream in streams.values():
        stream.mkdir(parents=True)
    poller = UpstreamPoller(config.watcher, hops, "processor", stop)
    first, second = poller.poll()
    poller.note_finished(first)
    assert poll_after_restart() == [second] == [PendingShot(2)]
    streams[1].rmdir()
    assert poll_after_restart() == [second]
    streams[1].mkdir()
    assert poll_after_restart() == [first, second]


def test_network_senders_are_asked_and_the_earliest_shot_comes_first(config, stop, monkeypatch):
    answers = iter([SimpleNamespace(shot=8), None, SimpleNamespace(shot=7)])
    monkeypatch.setattr(upstream_poller, "ask_offer", lambda *_: next(answers))
    assert config.edit(transport={})
    poller = UpstreamPoller(config.watcher, lambda each: hops(each) * 3, "processor", stop)
    assert list(poller.poll()) == [PendingShot(shot, is_offered=True) for shot in (7, 8)]
