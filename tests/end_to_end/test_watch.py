"""`--watch`: shots come one after another, and things go wrong between them."""

import json
import os
import shutil
import signal
from contextlib import suppress

import h5py
import numpy as np
import psutil
import pytest

import delta
from tests.support.oracle import mixed_noise
from tests.support.processes import hop, wait_for, words_of
from tests.support.records import FS, check_noise_run
from tests.support.roles import rank

SOURCE = {"kind": "array", "path": "{shot:03d}.npz", "chunk_size": 1000}


def samples_of(shot, n_channels=5):
    return (mixed_noise(n_channels, 4000) * shot).astype(np.float32)


class Day:
    def __init__(self, launch, **settings):
        self.launch, self.folder = launch, launch.folder
        self.settings = {
            "source": SOURCE,
            "stft": {"nfft": 64},
            "watch": {"still_s": 0.1},
        } | settings
        self.config = launch.config(**self.settings)

    def start(self, role, *words, ranks=None):
        return self.launch.role(role, self.config, "--watch", *words, ranks=ranks)

    def fire(self, shot, **size):
        np.savez(self.folder / f"{shot:03d}.npz", data=samples_of(shot, **size), fs=FS)

    def run(self, run_id, n_stored=None):
        """Once it is complete, or has so many chunks."""
        wait_for((self.folder / f"runs/{run_id}/run.json").exists, f"run {run_id}")
        run = delta.open_run(self.folder / "runs", str(run_id))
        if n_stored:
            wait_for(lambda: run.counts["stored"] >= n_stored, f"chunks of run {run_id}")
        else:
            wait_for(lambda: run.status == "complete", f"run {run_id} to be complete")
        return run

    def edit(self, changes, *roles, phrase="applies from the next shot"):
        before = [role.log.count(phrase) for role in roles]
        text = changes if isinstance(changes, str) else json.dumps(self.settings | changes)
        self.config.write_text(text)
        for role, count in zip(roles, before, strict=True):
            wait_for(lambda role=role, count=count: role.log.count(phrase) > count, phrase)


def test_edits_and_bad_shots_do_not_end_the_day(launch):
    day = Day(launch, transport=hop(), relay=hop())
    day.fire(1)
    roles = [day.start("generator"), day.start("middleman"), day.start("processor", ranks=3)]
    generator, _, processor = roles
    check_noise_run(day.run(1), samples_of(1))

    day.edit({"stft": {"nfft": 32}}, *roles)
    (day.folder / "002.npz").write_text("not a shot")
    day.fire(3)
    check_noise_run(day.run(3), samples_of(3), nfft=32)
    day.edit('{"source": ', *roles, phrase="the last good config stays")
    day.fire(4)
    check_noise_run(day.run(4), samples_of(4), nfft=32)

    # This edit is wrong only when it meets a shot.
    day.edit({"analysis": [{"kind": "coherence", "ref": "9"}]}, *roles)
    day.fire(5)
    check_noise_run(day.run(5), samples_of(5), nfft=32)
    assert all("'9' is neither a channel" in role.log for role in (generator, processor))

    generator.wait_for_log("shot 2 waits, as its file is not whole or is bad")
    day.fire(2)
    check_noise_run(day.run(2), samples_of(2), nfft=32)
    day.fire(5, n_channels=3)  # the file is replaced
    check_noise_run(day.run("5-2"), samples_of(5, 3), nfft=32)

    wait_for(lambda: "5" in (day.folder / "spool/generator.finished.json").read_text(), "journal")
    wait_for(lambda: roles[1].log.count("relayed 4 chunks") == 6, "the middleman")
    rank(launch, 0).terminate()
    processor.ends_with(0, "between shots")
    for role in roles[:2]:
        role.signal(signal.SIGTERM)
        assert role.process.wait() in (0, 1)
    launch.leaves_nothing()
    launch.require_no_traceback()


def test_a_shot_that_the_processor_cannot_take_is_set_aside(launch, tmp_path):
    (tmp_path / "theirs.json").write_text(
        json.dumps({"source": SOURCE, "transport": (link := hop()), "stft": {"nfft": 64}})
    )
    day = Day(launch, transport=link, analysis=[{"kind": "coherence", "ref": "4"}])
    day.fire(1, n_channels=3)
    day.fire(2)
    generator = launch.role("generator", "theirs.json", "--watch")
    processor = day.start("processor")
    check_noise_run(day.run(2), samples_of(2))
    for role in (generator, processor):
        assert "shot 1 is set aside" in role.log
        assert "'4' is neither a channel" in role.log


@pytest.mark.parametrize("engine", ["DataMan", "HDF5"])
def test_a_restart_skips_what_is_finished_and_resumes_the_rest(launch, engine):
    day = Day(launch, transport=hop(engine), relay=hop(engine))
    names = "generator", "middleman", "processor"
    day.fire(1)
    day.fire(2)
    roles = [day.start("generator", "--slow", 0.5), day.start("middleman"), day.start("processor")]
    first = day.run(1).ledger
    begun = day.run(2, n_stored=1)
    for role in roles:
        role.signal(signal.SIGKILL)
        role.process.wait()
    kept = [entry for entry in begun.ledger if entry.fate == "stored"]

    day.edit({"stft": {"nfft": 32}})
    day.fire(3)
    generator, *_ = map(day.start, names)
    check_noise_run(day.run(3), samples_of(3), nfft=32)
    check_noise_run(day.run(2), samples_of(2))  # as it was begun
    assert all(entry in begun.ledger for entry in kept)
    assert day.run(1).ledger == first
    assert "shot 1" not in generator.log
    assert sorted(path.name for path in day.folder.glob("runs/*")) == ["1", "2", "3"]


def test_a_spooled_shot_is_relayed_before_the_next(launch):
    day = Day(launch, transport=hop(), relay=hop())
    day.fire(1)
    day.fire(2)
    generator, middleman = day.start("generator"), day.start("middleman")
    generator.wait_for_log("shot 2: ")
    middleman.signal(signal.SIGKILL)
    middleman.process.wait()
    day.edit({"source": SOURCE | {"time_s": [0, 1]}})  # so another spool
    day.start("middleman")
    day.start("processor")
    for shot in (1, 2):
        check_noise_run(day.run(shot), samples_of(shot))


def test_one_command_keeps_its_files_and_processes_flat(launch):
    day = Day(launch, transport=hop(), relay=hop())
    chain = launch.run(day.config, "--watch", "--shot", 2)
    day.fire(1)

    def between_shots():
        """The roles' descriptors and threads, once each end of each hop has a new helper."""
        family = chain.family()
        roles = [each for each in family if "delta.transport.adios.helper" not in words_of(each)]
        with suppress(psutil.NoSuchProcess):
            if len(family) - len(roles) == 4:
                return sum(each.num_fds() + each.num_threads() for each in roles)
        return None

    for shot in range(2, 7):
        day.fire(shot)
        check_noise_run(day.run(shot), samples_of(shot))
        wait_for(lambda shot=shot: chain.log.count("relayed 4") == shot - 1, "the middleman")
        if shot == 3:
            early = wait_for(between_shots, "the next shot's helpers")
    wait_for(lambda: (between_shots() or early + 1) <= early, "no more than after the second shot")
    assert not (day.folder / "runs/1").exists()
    chain.signal(signal.SIGINT)
    chain.ends_with(0)
    launch.leaves_nothing()


def test_a_master_file_waits_for_its_linked_files(launch, shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": "ECEI.{shot:06d}.GT.h5"}
    day = Day(launch, source=source, transport=hop("BP5"), analysis=["band_rms"])
    with h5py.File(shot_file) as whole, h5py.File(tmp_path / shot_file.name, "w") as master:
        master.create_group("ECEI").attrs.update(whole["ECEI"].attrs)
        for name in whole["ECEI"]:
            master[f"ECEI/{name}"] = h5py.ExternalLink("/gone/part.h5", f"/ECEI/{name}")
    generator = day.start("generator")
    day.start("processor")
    generator.wait_for_log("linked files are missing")
    shutil.copy(shot_file, tmp_path / "copy.h5")
    os.truncate(tmp_path / "copy.h5", 10**6)
    (tmp_path / "copy.h5").rename(tmp_path / "part.h5")
    generator.wait_for_log("part.h5 cannot be read")
    shutil.copy(shot_file, tmp_path / "part.h5")
    assert day.run(22289).counts["stored"] == 6


def test_what_cannot_be_watched_is_refused(launch, configure):
    launch.role("generator", configure(), "--watch").ends_with(2, "source.path has no {shot}")
    launch.role("processor", configure(), "--watch", "--run-id", "a").ends_with(2, "--run-id")
