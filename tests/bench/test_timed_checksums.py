"""The wrapper that times checksums must see every one of them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import delta
from delta.bench.timed_checksums import total_seconds, with_timed_checksums


def test_no_other_module_calls_a_checksum_library():
    package = Path(delta.__file__).parent
    imports = re.compile(r"^\s*(from|import) (xxhash|crc32c)\b", re.MULTILINE)
    users = {path.name for path in package.rglob("*.py") if imports.search(path.read_text())}
    # A shard's index is a few hundred bytes. A source's digest is timed with its first reading.
    assert users == {"checksums.py", "sectors.py", "shard_file.py", "open_files.py"}


@pytest.mark.slow
def test_a_wrapped_module_gets_its_arguments_and_leaves_its_time(tmp_path):
    (times := tmp_path / "times").mkdir()
    statement = "from delta.model.checksums import checksum; checksum(bytes(10**6))"
    command = with_timed_checksums([sys.executable, "-m", "timeit", "-n1", statement], times)
    subprocess.run(command, check=True, capture_output=True)
    checksums_s, first_read_s = total_seconds(times)
    assert checksums_s > first_read_s == 0
