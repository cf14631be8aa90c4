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
from tests.support.gate import GATED_ANALYSES
from tests.support.oracle import mixed_noise
from tests.support.processes import command_line, hop, wait_for
from tests.support.records import FS, check_noise_run
from tests.support.roles import rank

pytestmark = pytest.mark.slow

SOURCE = {"kind": "array", "path": "{shot:03d}.npz", "chunk_size": 1000}


def samples_of(shot, n_channels=5, n_chunks=4):
    return (mixed_noise(n_channels, 1000 * n_chunks) * shot).astype(np.float32)


class WatchedFolder:
    """A folder in which shots appear, and the config of the roles that watch it."""

    def __init__(self, launch, **settings):
        self.launch = launch
        self.folder = launch.folder
        self.settings = {
            "source": SOURCE,
            "stft": {"nfft": 64},
            "watch": {"still_s": 0.1},
        } | settings
        self.config = launch.config(**self.settings)

    def start(self, role, *words, ranks=None):
        return self.launch.role(role, self.config, "--watch", *words, ranks=ranks)

    def write_shot(self, shot, **size):
        np.savez(self.folder / f"{shot:03d}.npz", data=samples_of(shot, **size), fs=FS)

    def run(self, run_id):
        """Wait until a run is complete, and return it."""
        wait_for((self.folder / f"runs/{run_id}/run.json").exists, f"run {run_id}")
        run = delta.open_run(self.folder / "runs", str(run_id))
        wait_for(lambda: run.status == "complete", f"run {run_id} to be complete")
        return run

    def edit(self, changes, *roles, phrase="applies from the next shot"):
        before = [role.log.count(phrase) for role in roles]
        text = changes if isinstance(changes, str) else json.dumps(self.settings | changes)
        self.config.write_text(text)
        for role, count in zip(roles, before, strict=True):
            wait_for(lambda role=role, count=count: role.log.count(phrase) > count, phrase)


def test_edits_and_bad_shots_do_not_end_the_watch(launch):
    watched = WatchedFolder(launch, transport=hop(), relay=hop())
    watched.write_shot(1)
    roles = [
        watched.start("generator"),
        watched.start("middleman"),
        watched.start("processor", ranks=3),
    ]
    generator, _, processor = roles
    check_noise_run(watched.run(1), samples_of(1))

    watched.edit({"stft": {"nfft": 32}}, *roles)
    (watched.folder / "002.npz").write_text("not a shot")
    watched.write_shot(3)
    check_noise_run(watched.run(3), samples_of(3), nfft=32)
    watched.edit('{"source": ', *roles, phrase="the last good config stays")
    watched.write_shot(4)
    check_noise_run(watched.run(4), samples_of(4), nfft=32)

    # This edit is wrong only when it meets a shot.
    watched.edit({"analysis": [{"kind": "coherence", "ref": "9"}]}, *roles)
    watched.write_shot(5)
    check_noise_run(watched.run(5), samples_of(5), nfft=32)
    assert all("'9' is neither a channel" in role.log for role in (generator, processor))

    generator.wait_for_log("shot 2 waits, as its source is not whole or is bad")
    watched.write_shot(2)
    check_noise_run(watched.run(2), samples_of(2), nfft=32)
    watched.write_shot(5, n_channels=3)  # the file is replaced
    check_noise_run(watched.run("5-2"), samples_of(5, 3), nfft=32)

    wait_for(
        lambda: "5" in (watched.folder / "spool/generator.finished.json").read_text(), "journal"
    )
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
    watched = WatchedFolder(launch, transport=link, analysis=[{"kind": "coherence", "ref": "4"}])
    watched.write_shot(1, n_channels=3)
    watched.write_shot(2)
    generator = launch.role("generator", "theirs.json", "--watch")
    processor = watched.start("processor")
    check_noise_run(watched.run(2), samples_of(2))
    for role in (generator, processor):
        assert "shot 1 is set aside" in role.log
        assert "'4' is neither a channel" in role.log


@pytest.mark.parametrize("engine", ["DataMan", "HDF5"])
def test_a_restart_skips_what_is_finished_and_resumes_the_rest(launch, gate, engine):
    watched = WatchedFolder(
        launch, transport=hop(engine), relay=hop(engine), analysis=GATED_ANALYSES
    )
    names = "generator", "middleman", "processor"
    watched.write_shot(1)
    roles = [watched.start(name) for name in names]
    first = watched.run(1).ledger
    gate.hold(1)
    watched.write_shot(2, n_chunks=8)
    begun = gate.wait_in_flight(watched.folder / "runs", "2")
    gate.kill(*roles)
    gate.open()
    kept = [entry for entry in begun.ledger if entry.fate == "stored"]

    watched.edit({"stft": {"nfft": 32}})
    watched.write_shot(3)
    generator, *_ = map(watched.start, names)
    check_noise_run(watched.run(3), samples_of(3), nfft=32)
    check_noise_run(watched.run(2), samples_of(2, n_chunks=8))  # as it was begun
    assert all(entry in begun.ledger for entry in kept)
    assert watched.run(1).ledger == first
    assert "shot 1" not in generator.log
    assert sorted(path.name for path in watched.folder.glob("runs/*")) == ["1", "2", "3"]


def test_a_spooled_shot_is_relayed_before_the_next(launch):
    watched = WatchedFolder(launch, transport=hop(), relay=hop())
    watched.write_shot(1)
    watched.write_shot(2)
    generator, middleman = watched.start("generator"), watched.start("middleman")
    generator.wait_for_log("shot 2: ")
    middleman.kill()
    watched.edit({"source": SOURCE | {"time_s": [0, 1]}})  # so another spool
    watched.start("middleman")
    watched.start("processor")
    for shot in (1, 2):
        check_noise_run(watched.run(shot), samples_of(shot))


def test_one_command_keeps_its_files_and_processes_flat(launch):
    watched = WatchedFolder(launch, transport=hop(), relay=hop())
    chain = launch.run(watched.config, "--watch", "--shot", 2)
    watched.write_shot(1)

    def between_shots():
        """The roles' descriptors and threads, once each end of each hop has a new helper."""
        processes = chain.processes()
        roles = [
            process
            for process in processes
            if "delta.transport.adios.helper" not in command_line(process)
        ]
        with suppress(psutil.NoSuchProcess):
            if len(processes) - len(roles) == 4:
                return sum(process.num_fds() + process.num_threads() for process in roles)
        return None

    for shot in range(2, 7):
        watched.write_shot(shot)
        check_noise_run(watched.run(shot), samples_of(shot))
        wait_for(lambda shot=shot: chain.log.count("relayed 4") == shot - 1, "the middleman")
        if shot == 3:
            early = wait_for(between_shots, "the next shot's helpers")
    wait_for(lambda: (between_shots() or early + 1) <= early, "no more than after the second shot")
    assert not (watched.folder / "runs/1").exists()
    chain.signal(signal.SIGINT)
    chain.ends_with(0)
    launch.leaves_nothing()


def test_a_master_file_waits_for_its_linked_files(launch, shot_file, tmp_path):
    source = {"kind": "kstar_ecei", "path": "ECEI.{shot:06d}.GT.h5"}
    watched = WatchedFolder(launch, source=source, transport=hop("BP5"), analysis=["band_rms"])
    with h5py.File(shot_file) as whole, h5py.File(tmp_path / shot_file.name, "w") as master:
        master.create_group("ECEI").attrs.update(whole["ECEI"].attrs)
        for name in whole["ECEI"]:
            master[f"ECEI/{name}"] = h5py.ExternalLink("/gone/part.h5", f"/ECEI/{name}")
    generator = watched.start("generator")
    watched.start("processor")
    generator.wait_for_log("linked files are missing")
    shutil.copy(shot_file, tmp_path / "copy.h5")
    os.truncate(tmp_path / "copy.h5", 10**6)
    (tmp_path / "copy.h5").rename(tmp_path / "part.h5")
    generator.wait_for_log("part.h5 cannot be read")
    shutil.copy(shot_file, tmp_path / "part.h5")
    assert watched.run(22289).counts["stored"] == 6


def test_what_cannot_be_watched_is_refused(launch, configure):
    launch.role("generator", configure(), "--watch").ends_with(2, "source.path has no {shot}")
    launch.role("processor", configure(), "--watch", "--run-id", "a").ends_with(2, "--run-id")


def test_what_the_spool_loses_is_fetched_again_or_else_named(launch, tmp_path):
    watched = WatchedFolder(launch, transport=hop(dead_after_s=2), relay=hop())
    journal = tmp_path / "spool/generator.finished.json"
    watched.write_shot(1)
    # Only a link is moved below, since a file whose times have changed is sent again anyway.
    (tmp_path / "001.npz").symlink_to((tmp_path / "001.npz").rename(tmp_path / "target"))
    generator = watched.start("generator")
    watched.start("middleman")
    wait_for(journal.exists, "the generator to finish shot 1")
    files = sorted(tmp_path.glob("spool/*/*.samples"))
    files[1].write_bytes(files[1].read_bytes()[::-1])
    files[2].unlink()
    (tmp_path / "001.npz").rename(tmp_path / "away")
    watched.write_shot(2)
    watched.start("processor")
    check_noise_run(watched.run(2), samples_of(2))
    run = delta.open_run(tmp_path / "runs", "1")
    assert run.status == "incomplete"
    assert run.ledger[1].reason.startswith("corrupt in the spool")
    assert run.ledger[2].reason.startswith("deleted from the spool")

    (tmp_path / "away").rename(tmp_path / "001.npz")
    check_noise_run(watched.run(1), samples_of(1))
    assert "shot 1 is offered again" in generator.log


def test_a_shot_on_offer_gives_way_to_one_that_the_spool_has_lost_part_of(launch, tmp_path):
    watched = WatchedFolder(launch, transport=hop(), relay=hop())
    watched.write_shot(1)
    watched.write_shot(2)
    generator = watched.start("generator")
    watched.start("middleman")
    wait_for(lambda: generator.log.count("waiting for a receiver") == 2, "shot 2 to be offered")
    min(tmp_path.glob("spool/*/*.samples")).unlink()
    processor = watched.start("processor")
    for shot in (1, 2):
        check_noise_run(watched.run(shot), samples_of(shot))
    assert "incomplete" not in processor.log
