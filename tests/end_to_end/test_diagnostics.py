"""One command streams several diagnostics of a shot, and attaches its equilibrium."""

import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest

import delta
from delta.sources.kstar.island_shots.files import write_island_shot
from tests.support.islands import ISLAND, write_gfile
from tests.support.parts import need_engine
from tests.support.processes import wait_for

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "configs/with_coils.yaml"


def test_the_example_streams_ecei_coils_and_d_alpha(launch, tmp_path):
    need_engine("DataMan")
    config = shutil.copy(EXAMPLE, tmp_path)
    launch.delta("simulate", "ECEI.022290.GT.h5", "--island=-3/-2", "--chunks", 3).ends_with(0)
    (tmp_path / "dalpha.022290.npz").rename(tmp_path / "late")
    launch.run(config).ends_with(2, "diagnostics.dalpha", "dalpha.022290.npz")
    assert not list(tmp_path.glob("runs/*/run.json"))
    (tmp_path / "late").rename(tmp_path / "dalpha.022290.npz")
    assert "mirnov" in launch.delta("check", "--config", config).ends_with(0).out

    launch.run(config, "--run-id", "a").ends_with(0, "it has the equilibrium g022290.000020")
    launch.leaves_nothing()
    listed = delta.list_runs(tmp_path / "runs")
    assert sorted(listed.id) == ["a", "a-dalpha", "a-mirnov"]
    assert (listed.status == "complete").all()
    assert (listed.shot == 22290).all()
    assert delta.open_run(tmp_path / "runs").modes().m[0] == pytest.approx(-3, abs=0.1)
    assert delta.open_run(tmp_path / "runs", "a-mirnov").mode_numbers().n == -2

    again = launch.config("again.json", analysis=["band_rms"])
    launch.delta("reanalyze", "runs", "a", "--config", again, "--run-id", "b").ends_with(0)
    assert delta.open_run(tmp_path / "runs", "b").equilibrium.times.tolist() == [0.02]


def test_watch_attaches_an_equilibrium_when_it_appears_or_changes(launch, tmp_path):
    need_engine("DataMan")
    config = shutil.copy(EXAMPLE, tmp_path)
    files = write_island_shot(tmp_path / "ECEI.022290.GT.h5", 2, ISLAND)
    files.equilibrium.unlink()
    words = "--set", "watch.still_s=0.1", "--set", "shot=null", "--watch"
    watch = launch.run(config, *words)
    for run_id in ("22290", "22290-mirnov", "22290-dalpha"):
        watch.wait_for_log(f"run {run_id} is complete")
    run = delta.open_run(tmp_path / "runs", "22290")
    assert run.equilibrium is None

    for m in (2, 3):
        write_gfile(tmp_path / "new", replace(ISLAND, m=m)).rename(files.equilibrium)
        wait_for(lambda m=m: watch.log.count("it has the equilibrium") == m - 1, "the equilibrium")
        assert run.modes().q[0] == pytest.approx(m, abs=0.05)
    watch.signal(signal.SIGTERM)
    launch.leaves_nothing()


@pytest.mark.parametrize(
    ("words", "cause"),
    [(["--island", "2:1"], "write it as in 2/1"), (["--island", "0/1"], "choose m from 1 to 12")],
)
def test_simulate_refuses_what_is_no_island(launch, words, cause):
    launch.delta("simulate", "a.h5", *words).ends_with(2, cause)


def test_simulate_replaces_only_its_own_files(tmp_path):
    files = write_island_shot(tmp_path / "a.h5", 2, ISLAND)
    write_island_shot(tmp_path / "a.h5", 2, ISLAND)
    real = write_gfile(files.equilibrium).read_bytes()
    with pytest.raises(delta.InputError, match="exists and is not simulated"):
        write_island_shot(tmp_path / "a.h5", 2, ISLAND)
    assert files.equilibrium.read_bytes() == real
