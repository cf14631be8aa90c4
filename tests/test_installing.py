"""The files that say what to install. scripts/check_installs.py does the installs themselves."""

import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
PYPI_NAMES = {
    "matplotlib-base": "matplotlib",
    "prometheus_client": "prometheus-client",
    "python-xxhash": "xxhash",
}


def floors(requirements):
    """Return each package's lowest version, or None, by its name on PyPI."""
    matches = [re.fullmatch(r"([\w-]+)(?:>=([\d.]+))?(=.*)?", each) for each in requirements]
    return {PYPI_NAMES.get(match[1], match[1]): match[2] for match in matches}


def environment(name):
    entries = yaml.safe_load((ROOT / name).read_text())["dependencies"]
    listed = floors(
        each for entry in entries for each in (entry["pip"] if isinstance(entry, dict) else [entry])
    )
    del listed["python"], listed["pip"]
    return listed


RUN_TIME = floors(PYPROJECT["project"]["dependencies"])
BUILD = floors(PYPROJECT["build-system"]["requires"])


def test_all_that_users_install_has_a_floor():
    assert all((RUN_TIME | BUILD | floors(EXTRAS["mpich"])).values())


def test_the_projects_environment_has_the_declared_floors():
    only_in_conda = floors(["c-compiler", "ccache", "mongodb"])
    extras = floors(EXTRAS["mpich"] + EXTRAS["dev"])
    assert BUILD.items() <= extras.items()
    assert environment("environment.yml") == RUN_TIME | extras | only_in_conda


def test_the_sites_environment_has_them_too_but_no_mpi_or_compiler():
    expected = {name: floor for name, floor in RUN_TIME.items() if name != "mpi4py"}
    assert environment("environment-site.yml") == expected


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([], "give a new folder"),
        (["--gpu"], "give a new folder"),
        (["new", "--cpu"], "give a new folder"),
        (["."], "exists"),
        (["new"], "'false' cannot build an MPI program"),
    ],
)
def test_the_sites_script_refuses_before_it_creates_anything(tmp_path, words, phrase):
    script = subprocess.run(
        [ROOT / "scripts/install-site", *words],
        cwd=tmp_path,
        env=os.environ | {"MPICC": "false", "CONDA_EXE": "false"},
        capture_output=True,
        text=True,
    )
    assert (script.returncode, list(tmp_path.iterdir())) == (2, [])
    assert phrase in script.stderr
