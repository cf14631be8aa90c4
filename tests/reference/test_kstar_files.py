"""A real master file, fluctana's positions, and the original Delta's own configs."""

import json
import shutil

import h5py
import numpy as np
import pytest

import delta
from tests.support.ecei_files import write_ecei_file, write_siblings


@pytest.mark.slow
def test_the_real_master_file_opens_through_its_siblings(shared, launch, tmp_path):
    master = shutil.copy(shared / "data/ECEI.013728.GFS.h5", tmp_path)
    with pytest.raises(delta.InputError, match=r"acq132_125\.h5, with 0101-0408; .*2101-2408\)"):
        delta.open_shot(master)
    counts = write_siblings(master)
    with delta.open_shot(master) as shot:
        assert (shot.shot, shot.device, shot.fs, shot.time[0]) == (13728, "G", 5e5, -0.1)
        np.testing.assert_array_equal(shot, counts * 1e-4)
        assert np.isfinite([shot.R, shot.z]).all()
    source = {"kind": "kstar_ecei", "path": master, "time_s": [0, 1]}
    analysis = [{"kind": "coherence", "ref": "G1204"}]
    config = launch.config(source=source, analysis=analysis, transport={"engine": "BP5"})
    launch.run(config).ends_with(0, "1 of 1 chunks stored")
    assert delta.open_run(tmp_path / "runs")["coherence"].notnull().all()


def test_channel_positions_are_within_a_millimetre_of_fluctanas(shared, tmp_path):
    for case in json.loads((shared / "kstar/positions.json").read_text()):
        optics = {key: case[key] for key in ("Mode", "LoFreq", "LensFocus", "LensZoom")}
        optics |= {"ShotNum": case["shot"], "TFcurrent": case["TFcurrent_kA"]}
        names, expected = list(case["R_z_m"]), list(case["R_z_m"].values())
        path = write_ecei_file(
            tmp_path / "a.h5", case["device"], np.ones((len(names), 9)), names, **optics
        )
        with delta.open_shot(path, channels=names) as shot:
            np.testing.assert_allclose(np.c_[shot.R, shot.z], expected, atol=1e-3)


@pytest.mark.slow
def test_the_2020_config_runs_as_it_is(shared, launch, tmp_path):
    config = shutil.copy(shared / "legacy/2020.json", tmp_path)
    names = [f"{v:02d}{h:02d}" for v in range(1, 25) for h in range(1, 9)]
    lacking = dict.fromkeys(["TFcurrent", "Mode", "LoFreq", "LensFocus", "LensZoom", "TriggerTime"])
    counts = np.random.default_rng(0).integers(0, 100, (192, 20_000))
    counts[:, 10_000:] += 10_000
    write_ecei_file(
        tmp_path / "ECEI.018431.LFS.h5",
        "L",
        counts,
        names,
        ShotNum=18431,
        SampleRate=500,
        **lacking,
    )
    launch.role("generator", config).ends_with(0)
    launch.role("processor", config, ranks=2).ends_with(0, "2 of 2 chunks stored")
    run = delta.open_run(tmp_path / "results")
    assert [run[name].sizes["pair"] for name in run] == [8 * 192 - 28, 18_528]
    first = run.channels.isel(channel=0)
    assert [first.R, first.z] == pytest.approx([1.37998, -0.20744], abs=1e-3)


@pytest.mark.slow
def test_the_2022_config_runs_as_it_is(shared, launch, shot_file, tmp_path):
    config = shutil.copy(shared / "legacy/2022.json", tmp_path)
    with h5py.File(shutil.copy(shot_file, tmp_path), "r+") as file:
        file["ECEI"].attrs["TriggerTime"] = [-0.1, 9.9]
    launch.role("generator", config).ends_with(0, "storage_null", "preprocess.no_plot")
    launch.role("processor", config, ranks=2).ends_with(0, "6 of 6 chunks stored")
    run = delta.open_run(tmp_path / "results")
    assert run["coherence"].shape == (6, 18_528, 251)
    power = run.summary.auto_power.sel(time=slice(-0.05, 0)).mean(["time", "channel"])
    inside, outside = (power.sel(frequency=slice(*hz)).sum() for hz in ((5e3, 9e3), (2e4, 1e5)))
    assert outside < 1e-4 * inside
    assert "the filters removed this band" in run.power_map((-0.05, 0), (2e4, 1e5)).reason
