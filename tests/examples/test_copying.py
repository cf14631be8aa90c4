from pathlib import Path

import pytest

from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.examples import copy_examples

ROOT = Path(__file__).parents[2]
# The manual's commands leave shots' files and folders of runs and streams beside the configs.
SHOT_FILES = {
    path for name in ("*.h5", "*.npz", "g[0-9]*") for path in ROOT.glob(f"configs/{name}")
}
IN_CONFIGS = [path for path in ROOT.glob("configs/*") if path.is_file() and path not in SHOT_FILES]
CONFIGS = sorted(set(IN_CONFIGS) - {ROOT / "configs/delta.schema.json"})


def test_every_config_and_job_script_is_copied(tmp_path):
    shipped = [*IN_CONFIGS, *ROOT.glob("deploy/*"), *ROOT.glob("notebooks/*.ipynb")]
    assert copy_examples(tmp_path / "new") == {path.name: True for path in shipped}
    for path in shipped:
        assert (tmp_path / "new" / path.name).read_bytes() == path.read_bytes()


def test_neither_an_edited_file_nor_a_link_is_replaced(tmp_path):
    (tmp_path / "paper.json").write_text("edited")
    (tmp_path / "mongo.yaml").symlink_to(tmp_path / "elsewhere")
    kept = {name for name, is_written in copy_examples(tmp_path).items() if not is_written}
    assert kept == {"paper.json", "mongo.yaml"}
    assert (tmp_path / "paper.json").read_text() == "edited"
    assert not (tmp_path / "elsewhere").exists()


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file, not a folder"):
        copy_examples(tmp_path / "file")


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_each_example_config_is_valid(path):
    assert ConfigFile(path, shot=22289).load().source.kind in ("kstar_ecei", "mdsplus")
