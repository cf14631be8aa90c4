"""What the project ships works as shipped."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.parts import need_engine

CONFIGS = sorted(Path(__file__).parents[2].glob("configs/*.[jy]*"))


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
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
    launch.delta("run", "--config", config.name, *briefly, *free_ports).ends_with(
        0, "1 of 1 chunks"
    )


def test_simulate_writes_what_check_reads(launch):
    launch.delta("simulate", "ECEI.000007.GT.h5", "--chunks", 2, "--shot", 7).ends_with(0)
    source = {"kind": "kstar_ecei", "path": "ECEI.{shot:06d}.GT.h5"}
    config = launch.config(source=source, transport={"engine": "BP5"})
    said = launch.delta("check", "--config", config, "--shot", 7).ends_with(0).out
    for phrase in ("192 channels at 500 kHz", "18528 pairs x 257 frequencies", "190.2 MB", "free"):
        assert phrase in said


def test_bench_compares_like_with_like(launch):
    report = json.loads(launch.delta("bench", "--repeats", 1, "--json").ends_with(0).out)["kernels"]
    assert max(report["largest_differences"].values()) < 1e-4
    assert report["speedup"] == report["baseline_ms"] / report["delta_ms"]
