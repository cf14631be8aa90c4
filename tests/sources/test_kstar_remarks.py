"""The remarks on an ECEI file that is not the whole shot, from the header to `status`."""

from contextlib import closing

import numpy as np
import pytest

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.chain.check import check_chain
from delta.model import messages
from delta.results.listing import status_rows
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.kstar.grid import channel_name
from tests.support.ecei_files import COUNTS, NAMES, write_ecei_file
from tests.support.records import load

GRID = [channel_name(*cell) for cell in np.ndindex(24, 8)]


def config_for(path, **settings):
    source = {"kind": "kstar_ecei", "path": path, "chunk_size": 4000} | settings
    return load(path.parent, source=source, transport={"engine": "HDF5"}, analysis=["auto_power"])


def remarks(path, **settings):
    with open_source(config_for(path, **settings)) as source:
        return messages.decode(messages.encode(source.header)).remarks


@pytest.mark.parametrize(
    ("trigger", "phrase"),
    [
        ([-0.1, 0.54], "0.16 s of samples, 25 % of the 0.64 s"),
        ([-0.1, -0.02], "200 % of the 0.08 s"),
        ([-0.1, 0.08, 0.46], "50 % of the 0.32 s"),
        ([-0.1, 60, 0.54], "25 % of the 0.64 s"),
        ([-0.1, 0.06], None),
        ([-0.1, 0.061], None),
        ([-0.1, 0.08, 0.14], None),
        ([-0.1], None),
    ],
)
def test_the_length_is_compared_with_the_trigger_time(tmp_path, trigger, phrase):
    found = remarks(write_ecei_file(tmp_path / "x.h5", TriggerTime=trigger), channels="1203-1304")
    assert [phrase in remark for remark in found] == ([True] if phrase else [])


@pytest.mark.parametrize(
    ("missing", "selection", "remark"),
    [
        ([], None, None),
        (GRID[48:56], None, "8 of 192 channels missing: row 7, 0701-0708"),
        (GRID[2::8], None, "24 of 192 channels missing: column 3, 0103-2403"),
        (["0305", "1708"], None, "2 of 192 channels missing: 0305, 1708"),
        (GRID[48:56], "0104-2404", "1 of 24 channels missing: 0704"),
        (GRID[48:56], "1201-1408", None),
    ],
)
@pytest.mark.slow
def test_missing_channels_are_named_but_a_selection_is_not(tmp_path, missing, selection, remark):
    names = [name for name in GRID if name not in missing]
    path = write_ecei_file(tmp_path / "x.h5", counts=[COUNTS[0]] * len(names), names=names)
    found = remarks(path, channels=selection, time_s=[0, 0.02])
    assert found == ([f"x.h5 has {remark}"] if remark else [])


@pytest.mark.slow
def test_a_remark_is_shown_by_check_and_the_log_and_is_kept_with_the_run(tmp_path, caplog):
    path = write_ecei_file(tmp_path / "x.h5", TriggerTime=[-0.1, 0.54])
    config = config_for(path, channels=NAMES)
    with open_source(config) as source:
        (remark,) = source.header.remarks
        caplog.clear()
        run_inline(config, source.header, read_chunks(source), "run")
    assert remark in caplog.text
    with closing(Stop()) as stop:
        assert ("remark", remark) in check_chain(config, None, stop)
    path.unlink()
    assert ("remark", remark) in status_rows(delta.open_run(tmp_path / "runs"))
