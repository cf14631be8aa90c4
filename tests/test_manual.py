"""Run the commands, Python examples and configs in the manual.

The links are checked by the Sphinx build in .ci/run.
"""

import re
import shlex
import shutil
from pathlib import Path

import click
import matplotlib
import numpy as np
import pytest
import xarray
import yaml
from matplotlib import pyplot

import delta
from delta.cli import main
from delta.config.loading import config_from
from tests.support.oracle import mixed_noise
from tests.support.parts import need_engine
from tests.support.processes import Launcher

ROOT = Path(__file__).parents[1]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
# The other commands never end, take minutes, or need a peer or a cluster. They have separate tests.
RUN_HERE = (
    *("simulate", "check", "run", "reanalyze", "runs", "status", "verify"),
    *("report", "plot", "export"),
)
COMMAND = re.compile(r"(?:-m delta[ .]|(?:^|&& |\d )delta-ecei )([^&#\n`]*)", re.M)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)
    return [(language, text) for language, text in found if language in languages]


def commands(text):
    return [shlex.split(line) for line in COMMAND.findall(text)]


def follow(page, launch, names):
    """Run a page's examples from top to bottom, in one folder and one Python session."""
    for language, text in blocks(page, "sh", "python"):
        if language == "python":
            exec(compile(text, page, "exec"), names)
        for words in commands(text) if language == "sh" else ():
            if words[0] in RUN_HERE and "--watch" not in words:
                launch.delta(*words).ends_with(0)


@pytest.fixture(scope="module")
def first_shot(tmp_path_factory):
    """Follow first-shot.md, and return the folder with the shot and run that other pages use."""
    need_engine("DataMan")
    folder = tmp_path_factory.mktemp("manual")
    launch = Launcher(folder)
    names = {}
    configs = blocks("first-shot", "yaml")
    for name, (_, text) in zip(("between_shots.yaml", "phases.yaml"), configs, strict=True):
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        try:
            follow("first-shot", launch, names)
        finally:
            launch.end_all()
    assert names["run"].modes().frequency[0] == pytest.approx(11_700, abs=50)
    assert names["phases"].status == "complete"
    shutil.rmtree(folder / "runs/phases")  # The other pages read the latest run.
    return folder


def test_the_first_shot_has_the_example_config():
    shipped = (ROOT / "configs/between_shots.yaml").read_text()
    assert yaml.safe_load(blocks("first-shot", "yaml")[0][1]) == yaml.safe_load(shipped)


@pytest.mark.slow
def test_every_example_runs(first_shot, launch, tmp_path, monkeypatch, subtests):
    matplotlib.use("agg")
    for page in sorted(set(PAGES) - {"first-shot"}):
        launch.folder = folder = tmp_path / page
        shutil.copytree(
            ROOT / "configs", folder / "configs", ignore=shutil.ignore_patterns("*.h5", "runs")
        )
        for name in ("runs", "ECEI.022289.GT.h5"):
            (folder / name).symlink_to(first_shot / name)
        if page == "reanalysis":  # Its new runs must not become the other pages' latest.
            (folder / "runs").unlink()
            shutil.copytree(first_shot / "runs", folder / "runs")
            (folder / "fine.yaml").write_text(blocks(page, "yaml")[0][1])
        (folder / "shot.json").write_text('{"transport": {"engine": "BP5"}}')
        (folder / "shot.yaml").write_text("{transport: {engine: BP5}, senders: 2}")
        monkeypatch.chdir(folder)
        names = {"delta": delta, "np": np, "xarray": xarray, "run": delta.open_run("runs")}
        names |= {"samples": mixed_noise(4, 4000), "digitiser": [mixed_noise(3, 12_000)]}
        names |= {"fs": 5e5, "local_channels": ["a", "b"], "comm": type("Comm", (), {"rank": 1})}
        with subtests.test(page):
            follow(page, launch, names)
        pyplot.close("all")
    assert (tmp_path / "views/shot.html").exists()


def test_every_command_accepts_its_flags():
    found = [words for page in PAGES for _, text in blocks(page, "sh") for words in commands(text)]
    assert len(found) > 20
    for name, *words in found:
        main.get_command(click.Context(main), name).make_context(name, words)


def test_every_config_loads(tmp_path):
    found = [(page, *block) for page in PAGES for block in blocks(page, "yaml", "json")]
    assert len(found) > 10
    for page, language, text in found:
        # JSON is YAML too, and an excerpt lacks only its braces.
        document = yaml.safe_load(f"{{{text}}}" if text.startswith('"') else text)
        assert config_from({"shot": 1} | document, tmp_path, may_be_live=True), (page, language)


def test_the_api_reference_has_every_public_name():
    documented = re.findall(
        r"^\.\. auto\w+:: delta\.(\w+)(?:\(\))?$", PAGES["api"].read_text(), re.M
    )
    assert sorted(documented) == sorted(delta.__all__)
