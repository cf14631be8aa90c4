"""EFIT's own files from KSTAR and DIII-D, and a coil that was simulated elsewhere."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from freeqdsk import geqdsk
from numpy.testing import assert_allclose

import delta
from delta.physics.equilibrium.series import surfaces_at
from delta.results.attach import attach_equilibrium
from delta.results.run import snapshot_of
from tests.support.ecei_files import write_siblings
from tests.support.plots import drawn
from tests.support.records import stored_run


@pytest.mark.filterwarnings("ignore:The value of")
@pytest.mark.parametrize(
    ("name", "shot", "time_s"), [("g013728.003900", 13728, 3.9), ("g145419.02100", 145419, 2.1)]
)
def test_q_and_the_boundary_are_efits_own(shared, name, shot, time_s):
    path = shared / "data" / name
    with path.open() as file:
        theirs = geqdsk.read(file)
    equilibrium = delta.open_equilibrium(path)
    assert (equilibrium.shot, equilibrium.times.tolist()) == (shot, [time_s])
    found = equilibrium.coordinates(
        np.linspace(theirs.rmagx, theirs.rbdry.max(), 200), theirs.zmagx
    )
    found = found.where((found.psi_n >= 0.1) & (found.psi_n <= 0.95), drop=True)
    assert np.ptp(found.psi_n.values) > 0.83
    stated = np.interp(found.psi_n, np.linspace(0, 1, theirs.nx), abs(theirs.qpsi))
    assert_allclose(found.q, stated, rtol=0.005)
    R, z = surfaces_at(equilibrium, None).outline(1.0)
    assert_allclose([R.min(), R.max()], [theirs.rbdry.min(), theirs.rbdry.max()], atol=0.003)
    assert_allclose([z.min(), z.max()], [theirs.zbdry.min(), theirs.zbdry.max()], atol=0.04)


@pytest.mark.slow
def test_the_real_headers_channels_are_drawn_on_their_shots_equilibrium(shared, tmp_path):
    master = shutil.copy(shared / "data/ECEI.013728.GFS.h5", tmp_path)
    write_siblings(master)
    source = {"kind": "kstar_ecei", "path": master, "time_s": [0, 1]}
    run = stored_run(tmp_path, source, analysis=["auto_power"])
    equilibrium = delta.open_equilibrium(shared / "data/g013728.003900")
    _, remarks = attach_equilibrium(snapshot_of(run).store, run.id, equilibrium)
    # These samples end long before the equilibrium's time. Its shot and its field agree.
    assert ["so far from" in remark for remark in remarks] == [True]
    with pytest.warns(UserWarning, match="so far from"):
        ax = drawn(run, "power_map")
    assert any(text.get_text().startswith("q = ") for text in ax.get_legend().texts)


@pytest.mark.slow
def test_the_hard_shots_coil_has_its_planted_lag(shared, tmp_path):
    subprocess.run([sys.executable, shared / "cases/physics/hard_shot.py", tmp_path], check=True)
    window, band = (0.32, 0.4), (7e3, 9e3)
    runs = {
        kind: stored_run(
            tmp_path,
            {"kind": kind, "path": tmp_path / name, "time_s": window},
            kind,
            analysis=["auto_power"],
        )
        for kind, name in (("kstar_ecei", "ECEI.022289.GT.h5"), ("array", "mirnov.22289.npz"))
    }
    images = runs["kstar_ecei"].images(runs["array"].signal(), window, band)
    # The script's island has the phase 2 theta outside r = 0.318 m, and its coil lags by 0.7 rad.
    R, z = images.R.values - 1.8, images.z.values / 1.7
    lag = 2 * np.arctan2(z, R) - images.cross_phase.values
    is_clear = (abs(np.hypot(R, z) - 0.338) < 0.01) & (images.coherence.values > 0.9)
    assert is_clear.sum() > 15
    assert np.median(lag[is_clear]) == pytest.approx(0.7, abs=0.05)
