"""What the project ships works as shipped."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import delta
from delta.bench.questions import QUESTIONS
from delta.cli import main
from tests.support.mdsplus import write_ecei
from tests.support.parts import need_engine, program
from tests.support.processes import hop
from tests.support.records import check_noise_run

CONFIGS = sorted(Path(__file__).parents[2].glob("configs/*.[jy]*"))
# Those that read no plain simulated shot have tests of their own, here and in test_diagnostics.py.
OTHERS = ("delta.schema.json", "mdsplus.yaml", "with_coils.yaml")
CONFIGS = [path for path in CONFIGS if path.name not in OTHERS]


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
@pytest.mark.slow
def test_each_example_config_runs(launch, shot_file, tmp_path, config, request):
    if "from_file" not in config.name:
        need_engine("DataMan")
    if "mongo" in config.name:
        launch.environment["DELTA_MONGO_URI"] = request.getfixturevalue("mongo_uri")
    shutil.copy(config, tmp_path)
    (tmp_path / shot_file.name).symlink_to(shot_file)
    assert "6 of 10000 samples" in launch.delta("check", "--config", config.name).ends_with(0).out
    briefly = ["--set", "source.time_s=[0, 0.02]"]
    free_ports = ["--set", "transport.params.Port=null"]
    if "paper" in config.name:
        free_ports += ["--set", "relay.params.Port=null"]
    launch.run(config.name, *briefly, *free_ports).ends_with(0, "1 of 1 chunks")


@pytest.mark.slow
def test_the_example_for_mdsplus_runs(launch, shot_file, tmp_path, mdsip):
    need_engine("DataMan")
    config = shutil.copy(CONFIGS[0].with_name("mdsplus.yaml"), tmp_path)
    names = [f"{row:02}{column:02}" for row in range(1, 25) for column in range(1, 9)]
    write_ecei(mdsip, shot_file, names, -0.04, shot=35123, segment=30_000)
    words = ["--set", f"source.server={mdsip.address}", "--set", "source.idle_s=1"]
    launch.run(config, *words).ends_with(0)
    run = delta.open_run(tmp_path / "runs")
    assert (run.shot, run.status, run["coherence"].sizes["pair"]) == (35123, "complete", 184)
    assert run.modes().frequency[0] == pytest.approx(11_700, abs=50)


@pytest.mark.slow
def test_simulate_writes_what_check_reads(launch):
    launch.delta("simulate", "ECEI.000007.GT.h5", "--chunks", 2, "--shot", 7).ends_with(0)
    source = {"kind": "kstar_ecei", "path": "ECEI.{shot:06d}.GT.h5"}
    config = launch.config(source=source, transport={"engine": "BP5"})
    said = launch.delta("check", "--config", config, "--shot", 7).ends_with(0).out
    for phrase in ("192 channels at 500 kHz", "18528 pairs x 257 frequencies", "191.7 MB", "free"):
        assert phrase in said


@pytest.mark.slow
def test_bench_compares_like_with_like(launch):
    report = json.loads(launch.delta("bench", "--repeats", 1, "--json").ends_with(0).out)
    baseline, ours, *_ = report["kernels"]
    assert (baseline["contender"], ours["contender"]) == ("baseline", "delta.analyze")
    assert ours["difference"] < 1e-4
    assert ours["speedup"] == baseline["ms"] / ours["ms"]
    assert report["threads"][0]["threads"] == 1


@pytest.mark.slow
def test_bench_runs_the_papers_scenarios_and_cleans_up(launch, tmp_path):
    need_engine("DataMan")
    words = ["chain", "live", "--chunks", 10, "--repeats", 1, "--json", "--dir", "scratch"]
    report = json.loads(launch.delta("bench", *words).ends_with(0).out)
    stored = {row["scenario"]: row["stored"] for row in report["chain"]}
    assert stored == dict.fromkeys(
        ["file", "two roles", "three roles", "three roles, encrypted", "three roles, TCP"], 10
    )
    assert [(row["link"], row["chunks"] > 8) for row in report["live"]] == [
        ("up", True),
        ("down", True),
    ]
    assert {"rank 0", "workers"} <= {row["process"] for row in report["usage"]}
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.slow
def test_bench_asks_every_question_of_a_run_with_samples(launch, tmp_path):
    need_engine("DataMan")
    words = ["samples", "--chunks", 10, "--repeats", 1, "--json", "--dir", "scratch"]
    report = json.loads(launch.delta("bench", *words).ends_with(0).out)
    without, kept = report["samples"]
    assert (without["stored"], kept["stored"], kept["case"]) == (10, 10, "with samples")
    assert kept["speedup"] == kept["baseline_ms"] / kept["ms"]
    rows = {row["question"]: row for row in report["questions"]}
    assert list(rows) == list(QUESTIONS)
    assert all(row["s"] > 0 and row["beyond_result_MB"] > 0 for row in rows.values())
    assert rows["signal, one channel"]["result_MB"] == pytest.approx(1.6, abs=0.01)
    assert [(row["ranks"], row["stored"]) for row in report["reanalyze"]] == [(2, 10), (3, 10)]
    assert not list((tmp_path / "scratch").iterdir())


def test_each_command_has_its_own_help():
    helps = [command.help for command in main.commands.values()]
    assert len(set(helps)) == len(helps) > 10


@pytest.mark.slow
def test_examples_are_copied_and_edits_are_kept(launch, tmp_path):
    (folder := tmp_path / "delta-examples").mkdir()
    (folder / "paper.json").write_text("mine")
    assert "paper.json is there already" in launch.delta("examples").ends_with(0).out
    assert (folder / "paper.json").read_text() == "mine"
    shipped = [*CONFIGS, *CONFIGS[0].parents[1].glob("deploy/*")]
    differing = [p.name for p in shipped if (folder / p.name).read_text() != p.read_text()]
    assert differing == ["paper.json"]
    launch.delta("examples", "delta-examples/paper.json").ends_with(2, "is a file, not a folder")


@pytest.mark.slow
def test_the_service_unit_is_sound_and_its_command_relays(launch, configure, noise, tmp_path):
    (home := tmp_path / "home").joinpath("delta").mkdir(parents=True)
    (home / "delta/.env").symlink_to(sys.prefix)
    text = (CONFIGS[0].parents[1] / "deploy/delta-middleman.service").read_text()
    (unit := tmp_path / "delta-middleman.service").write_text(text.replace("%h", str(home)))
    verified = launch.start(program("systemd-analyze"), "verify", unit).ends_with(0)
    assert unit.name not in verified.log

    config = configure(home / "delta/day.yaml", shot=7, transport=hop(), relay=hop())
    service = launch.start(*re.search("^ExecStart=(.*)", unit.read_text(), re.M)[1].split())
    for role in launch.role("generator", config), launch.role("processor", config):
        role.ends_with(0)
    check_noise_run(delta.open_run(home / "delta/runs"), noise[1])
    assert service.process.poll() is None
