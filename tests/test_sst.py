"""SST listens on every interface, so its cases of other tests run in a namespace of their own."""

import subprocess
import sys
from pathlib import Path

import pytest

from delta.bench.isolated import isolating
from tests.support.parts import missing

FILES = ["transport", "end_to_end/test_engines.py"]


@pytest.mark.parametrize("file", FILES)
def test_sst_where_there_is_only_loopback(file, tmp_path):
    words = [*(isolating() or missing("a network namespace")), sys.executable, "-m", "pytest"]
    options = ["-q", "-k", "SST", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}"]
    ran = subprocess.run(
        [*words, *options, str(Path(__file__).parent / file)],
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert " passed" in ran.stdout
