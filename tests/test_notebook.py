"""Run the example notebook in a Jupyter kernel, and check that it finds the planted physics."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

from delta.sources.kstar.simulator import Physics
from tests.support.parts import need_engine

NOTEBOOK = Path(__file__).parents[1] / "notebooks/first_shot.ipynb"


def test_the_notebook_is_valid_and_has_no_stored_outputs():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    nbformat.validate(notebook)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert {(len(cell.outputs), cell.execution_count) for cell in code} == {(0, None)}


@pytest.mark.slow
def test_the_notebook_finds_the_planted_physics(tmp_path, monkeypatch):
    need_engine("DataMan")
    # The developer's own kernels and settings must not be used.
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    on_loopback = Config({"KernelManager": {"ip": "127.0.0.1"}})
    NotebookClient(notebook, config=on_loopback, timeout=300).execute(cwd=tmp_path)
    nbformat.write(notebook, tmp_path / NOTEBOOK.name)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 4
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
    text = "".join(output.get("text", "") for output in outputs)
    wavenumber = float(re.search(r"rises by (\S+) rad/m", text)[1])
    velocity = float(re.search(r"upwards at (\S+) m/s", text)[1])
    assert wavenumber == pytest.approx(Physics().mode_wavenumber_per_m, rel=0.05)
    assert velocity == pytest.approx(Physics().turbulence_velocity_m_s, rel=0.05)
    assert (tmp_path / "first-shot/crash.mat").exists()
