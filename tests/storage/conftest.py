import shutil

import pytest

from tests.support.records import noise_source, stored_run


@pytest.fixture(scope="session")
def small_run_folder(tmp_path_factory):
    """The folder of a complete run of 3 channels and 3 chunks, which no test may change."""
    folder = tmp_path_factory.mktemp("small")
    source, _ = noise_source(folder, 3, 250, 100)
    analysis = [{"kind": "coherence"}, {"kind": "cross_phase"}]
    stored_run(folder, source, stft={"nfft": 16}, analysis=analysis)
    return folder / "runs/run"


@pytest.fixture
def run_folder(small_run_folder, tmp_path):
    """A copy of that folder, alone in its store."""
    return shutil.copytree(small_run_folder, tmp_path / "runs/run")
