"""Whatever a run's record, state or ledger holds, a reader gets the truth or a clear error."""

import json
import shutil
from contextlib import contextmanager, suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import delta
from delta.model.checksums import add_checksum
from delta.results.run_list import summarise_runs
from delta.storage import store_at
from tests.formats.samples import FORMAT_1
from tests.support.config_mutations import VALUES, value_locations

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]
each_file = pytest.mark.parametrize("name", ["run.json", "state.json", "ledger.jsonl"])
EDGES = st.sampled_from([0, -1, 1, 7, 10**4, 2**31, 2**63, 10**30, 1e300, 1e-300, "", [], "<f8"])


@contextmanager
def holding(path, content):
    original = path.read_bytes()
    path.write_bytes(content)
    try:
        yield
    finally:
        path.write_bytes(original)


@pytest.fixture(params=[1, 2], ids="format {}".format)
def folder(request, run_folder):
    """A run of either format, with no second copy of its record to fall back on."""
    if request.param == 1:
        shutil.rmtree(run_folder)
        shutil.copytree(FORMAT_1 / "runs/ecei", run_folder)
    (run_folder / "run.copy.json").unlink(missing_ok=True)
    return run_folder


def read_everything(folder):
    """Use a run as its readers do. Only Delta's own errors may come of it."""
    summarise_runs(str(folder.parent))
    with suppress(delta.DeltaError):
        store_at(folder.parent).find_damage(folder.name)
    with suppress(delta.DeltaError), delta.open_run(folder) as run:
        repr(run)
        assert len(run.ledger) == sum(run.counts.values())
        assert min(run.counts.values()) >= 0
        assert run.status in ("running", "complete", "incomplete", "failed")
        run.channels.load()
        run["coherence"].load()
        run.signal(preprocess=[])


@each_file
@settings(max_examples=15)
@given(content=st.binary(max_size=60))
@example(content=b"[" * 100_000 + b"\n")
@example(content=b'{"version":1,"config":{"a":' + b"[" * 100_000 + b"\n")
@example(content=b'{"chunk":0,"fate":"stored","status":"failed","reason":"\xff"}\n')
def test_random_bytes(folder, name, content):
    with holding(folder / name, content):
        read_everything(folder)


@each_file
@settings(max_examples=25)
@given(data=st.data())
def test_changed_bytes_are_found_and_give_no_other_values(run_folder, name, data):
    expected = delta.open_run(run_folder)["coherence"].load()
    original = (run_folder / name).read_bytes()
    start = data.draw(st.integers(0, len(original) - 1))
    stop = start + data.draw(st.integers(1, 40))
    content = original[:start] + data.draw(st.binary(min_size=1, max_size=8)) + original[stop:]
    with holding(run_folder / name, content):
        assert store_at(run_folder.parent).find_damage("run") or content == original
        found = delta.open_run(run_folder)["coherence"]
        assert ((found == expected) | found.isnull()).all()


@each_file
@settings(max_examples=40)
@given(data=st.data())
def test_other_values_with_a_valid_checksum_or_in_format_1(folder, name, data):
    lines = (folder / name).read_bytes().splitlines()
    number = data.draw(st.integers(0, len(lines) - 1))
    document = json.loads(lines[number])
    has_checksum = document.pop("xxh3", None)
    node, key = data.draw(st.sampled_from(list(value_locations(document))))
    node[key] = data.draw(EDGES | VALUES)
    line = json.dumps(document).encode()
    lines[number] = add_checksum(line) if has_checksum else line
    with holding(folder / name, b"\n".join(lines) + b"\n"):
        read_everything(folder)
