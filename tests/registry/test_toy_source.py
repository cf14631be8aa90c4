"""A new source kind is one module and one entry in the table of source kinds."""

from pathlib import Path

import pytest

from delta.errors import InputError
from delta.registry.sources import SOURCE_KINDS, SourceSpec
from delta.sources import open_source
from tests.support.oracle import mixed_noise
from tests.support.records import FS, check_noise_run, load, stored_run

ENTRY = SourceSpec(source_class="toy_source:NoiseSource", needs_path=False)
SOURCE = {"kind": "noise", "fs": FS, "chunk_size": 1000, "options": {"n_samples": 3000}}


@pytest.fixture(autouse=True)
def toy_source(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setitem(SOURCE_KINDS, "noise", ENTRY)


def test_a_toy_source_carries_a_run(tmp_path):
    with stored_run(tmp_path, SOURCE | {"max_chunks": 2}, stft={"nfft": 64}) as run:
        check_noise_run(run, mixed_noise(3, 3000)[:, :2000])


def test_the_config_refuses_the_keys_that_the_entry_lists(tmp_path):
    with pytest.raises(InputError, match="dataset does not apply to a source of kind noise"):
        load(tmp_path, source=SOURCE | {"dataset": "data"})


def test_a_misspelt_kind_gets_the_nearest_in_the_table(tmp_path):
    with pytest.raises(InputError, match="did you mean 'noise'"):
        open_source(load(tmp_path, source=SOURCE | {"kind": "noice"}))
