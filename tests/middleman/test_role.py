"""The middleman between two folders of HDF5 files, which need no other process."""

import numpy as np
import pytest

from delta.config.hops import hops
from delta.errors import InputError
from delta.generator.role import run_generator
from delta.generator.source_supplier import Pacing
from delta.middleman.role import check_middleman, run_middleman
from delta.middleman.watch import spooled_shots
from delta.watch.loop import PendingShot
from delta.watch.shot_files import ANY_SHOT
from tests.support.hops import Consumer
from tests.support.records import load, noise_source

HDF5 = {"engine": "HDF5"}


def test_a_stream_passes_unchanged_and_leaves_no_spool(tmp_path, stop):
    source, samples = noise_source(tmp_path)
    config = load(tmp_path, shot=7, source=source, transport=HDF5, relay=HDF5)
    run_generator(config, Pacing(), stop)
    run_middleman(config, stop)
    parts = Consumer().receive(hops(config)[1], stop).parts
    np.testing.assert_array_equal(np.hstack([parts[index] for index in range(8)]), samples)
    assert not (tmp_path / "spool").exists()


def test_a_config_without_a_relay_is_refused(tmp_path):
    with pytest.raises(InputError, match="relay is missing"):
        check_middleman(load(tmp_path, source=noise_source(tmp_path)[0]))


def test_the_spools_that_still_have_chunks_are_found(tmp_path):
    template = load(tmp_path, shot=ANY_SHOT, source={"kind": "live"}, relay=HDF5)
    spool = tmp_path / "spool"
    for name in ("shot-10.relay-aa", "shot-9.relay-bb", "live.relay-cc", "shot-8.GT.relay-dd"):
        (spool / name).mkdir(parents=True)
        (spool / name / "000000-0.samples").touch()
    (spool / "shot-7.relay-ee").mkdir()
    assert list(spooled_shots(template)) == [
        PendingShot(9, str(spool / "shot-9.relay-bb")),
        PendingShot(10, str(spool / "shot-10.relay-aa")),
        PendingShot(None, str(spool / "live.relay-cc")),
    ]
