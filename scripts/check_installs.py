"""Installs the last commit as users do, outside the checkout, and runs its demo.

    scripts/run python scripts/check_installs.py                   # as in CI: two builds
    scripts/run python scripts/check_installs.py pip:3.13:sdist    # ENVIRONMENT:PYTHON:SOURCE
    scripts/run python scripts/check_installs.py --all             # each source in each environment

The environments are a fresh venv (pip), a fresh one from environment.yml (conda), and a venv on top
of the one that runs this (here). The wheel is built from the sdist, so it tries both.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

ROOT = Path(__file__).resolve().parents[1]
CASE = re.compile(r"(pip:3\.\d+|conda:3\.\d+|here:):(sdist|wheel|git)")
USUAL = ("pip:3.11:wheel", "here::git")
# Each source in each environment, and the oldest and newest Python that its packages allow.
EVERY = (
    *("pip:3.14:sdist", "conda:3.13:wheel", "pip:3.14:git"),
    *("conda:3.12:sdist", "conda:3.13:git", "pip:3.11:wheel"),
)
AT_ONCE = 2  # one downloads while the other compiles
OWN_PROGRAMS = Path(sys.prefix, "bin")
# Without the checkout's environment, whose MPI and compiler would hide what an install lacks.
PLAIN_PATH = [folder for folder in os.get_exec_path() if Path(folder) != OWN_PROGRAMS]


def git(*words: str) -> list[str]:
    return subprocess.check_output(["git", *words], cwd=ROOT, text=True).split()


(COMMIT,) = git("rev-parse", "HEAD")


class Place:
    """A folder outside the checkout, with an environment in it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.prefix = folder, folder / "env"
        self.path = [str(self.prefix / "bin"), *PLAIN_PATH]

    def run(self, *words: str | Path, cwd: Path | None = None) -> str:
        variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        variables |= {"PATH": os.pathsep.join(self.path), "CONDA_ALWAYS_YES": "true"}
        variables["MAMBA_ALWAYS_YES"] = "true"
        ran = subprocess.run(
            words, cwd=cwd or self.folder, env=variables, capture_output=True, text=True
        )
        if ran.returncode:
            sys.exit(f"{' '.join(map(str, words))} failed:\n{ran.stdout}{ran.stderr}")
        return ran.stdout + ran.stderr

    def pip(self, *words: str | Path) -> None:
        self.run(self.prefix / "bin/python", "-m", "pip", *words)

    def create(self, environment: str, version: str) -> None:
        if environment == "here":
            self.path.insert(1, str(OWN_PROGRAMS))
            self.run(sys.executable, "-m", "venv", "--system-site-packages", self.prefix)
        elif environment == "pip":
            self.run(self._python(version), "-m", "venv", self.prefix)
        else:
            wanted = (ROOT / "environment.yml").read_text()
            file = self.folder / "environment.yml"
            file.write_text(re.sub(r"- python=.*", f"- python={version}", wanted))
            self.run(conda(), "env", "create", "--prefix", self.prefix, "--file", file)

    def _python(self, version: str) -> Path:
        found = shutil.which(f"python{version}", path=os.pathsep.join(PLAIN_PATH))
        # pyenv has a stand-in for each version, which may only fail.
        if found and not subprocess.run([found, "-V"], capture_output=True).returncode:
            return Path(found)
        prefix, channels = self.folder / "python", ("--override-channels", "--channel=conda-forge")
        self.run(conda(), "create", *channels, "--prefix", prefix, f"python={version}")
        return prefix / "bin/python"


def conda() -> str:
    found = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    return found or sys.exit("this needs micromamba, mamba or conda")


def build(place: Place, source: str) -> str:
    """Returns the URL to install."""
    if source == "git":
        return f"git+{ROOT.as_uri()}@{COMMIT}"
    clone, dist = place.folder / "clone", place.folder / "dist"
    place.run("git", "clone", "--no-checkout", ROOT, clone)
    place.run("git", "checkout", COMMIT, cwd=clone)
    program = f"from setuptools import build_meta; build_meta.build_sdist({str(dist)!r})"
    place.run(sys.executable, "-c", program, cwd=clone)
    shutil.rmtree(clone)
    (archive,) = dist.glob("*.tar.gz")
    if source == "wheel":
        place.pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", dist, archive)
        (archive,) = dist.glob("*.whl")
    return archive.as_uri()


def try_out(place: Place) -> None:
    asked = "import delta; print(delta.__path__[0])"
    package = Path(place.run("python", "-c", asked).strip())
    assert package.is_relative_to(place.prefix), f"{package} is not the one that was installed"
    tracked = git("ls-tree", "-r", "--name-only", f"{COMMIT}:delta")
    lacking = [name for name in tracked if not (package / name).exists()]
    assert not lacking, f"the package lacks {lacking}"

    place.run("delta-ecei", "doctor")
    said = place.run("delta-ecei", "demo", "--out", "found")
    assert "worker ranks" in said, f"the demo ran without MPI:\n{said}"
    place.run("delta-ecei", "examples", "examples")
    examples = git("ls-tree", "-r", "--name-only", COMMIT, "configs", "deploy")
    copied = {path.name for path in (place.folder / "examples").iterdir()}
    assert copied == {Path(name).name for name in examples}, f"the examples are {copied}"


def check(case: str) -> str:
    environment, version, source = case.split(":")
    with tempfile.TemporaryDirectory() as folder:
        place, began = Place(Path(folder).resolve()), time.monotonic()
        place.create(environment, version)
        url = build(place, source)
        if environment == "pip":
            place.pip("install", "--no-compile", f"delta-ecei[mpich] @ {url}")
        else:
            # With this environment's Cython, a compiler's cache has the kernels already.
            tools = ["--no-build-isolation"] * (environment == "here")
            place.pip("install", "--no-deps", "--ignore-installed", *tools, f"delta-ecei @ {url}")
        try_out(place)
        python = place.run("python", "-V").strip()
    return f"{case}: the demo ran on {python}, in {time.monotonic() - began:.0f} s"


@click.command(help=__doc__.replace("\n\n    ", "\n\n\b\n    "))
@click.argument("cases", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Each source in each environment.")
def main(cases: tuple[str, ...], every: bool) -> None:
    for case in cases:
        if not CASE.fullmatch(case):
            raise click.BadParameter(f"write {case!r} as ENVIRONMENT:PYTHON:SOURCE")
    with ThreadPoolExecutor(AT_ONCE) as threads:
        for line in threads.map(check, EVERY if every else cases or USUAL):
            click.echo(line)


if __name__ == "__main__":
    main()
