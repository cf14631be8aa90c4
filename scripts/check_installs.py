"""Install the last commit as users do, outside the checkout, and run its demo.

    scripts/run python scripts/check_installs.py                   # as in CI
    scripts/run python scripts/check_installs.py pip:3.13:sdist    # ENVIRONMENT:PYTHON:SOURCE
    scripts/run python scripts/check_installs.py --all             # each source in pip and conda

The environments are:

    pip       a fresh venv
    oldest    a fresh venv with each dependency at its declared floor, where tests run too
    conda     a fresh one from environment.yml
    site      what scripts/install-site makes of the sdist, with a stand-in for a site's MPI
    here      a venv on top of the one that runs this

The wheel is built from the sdist, so it tries both.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
from stand_in_site import StandInSite, write_compiler

ROOT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
OLDEST_PYTHON = PYPROJECT["project"]["requires-python"].removeprefix(">=")
CASE_PATTERN = re.compile(r"((pip|oldest|conda):3\.\d+|here:):(sdist|wheel|git)|site::sdist")
DEFAULT_CASES = (f"oldest:{OLDEST_PYTHON}:sdist", "site::sdist", "pip:3.11:wheel", "here::git")
# These cover each source in each environment, and the oldest and newest Python that it allows.
ALL_CASES = (
    "pip:3.14:sdist", "conda:3.13:wheel", "pip:3.14:git",
    "conda:3.12:sdist", "conda:3.13:git", "pip:3.11:wheel",
)  # fmt: skip
# The tests for the oldest dependencies are chosen to use each of them, in about a minute.
QUICK_TESTS = (
    "analysis", "cli", "config", "formats", "registry", "results", "runtime", "sources", "spectral",
    "view", "transport/compression", "transport/files", "triage/test_novelty.py",
)  # fmt: skip
WHOLE_TESTS = (
    "dashboard/test_routes.py",
    "storage/test_stores.py",
    "end_to_end/test_without_locks.py::test_links_into_it_are_followed_from_inside_and_outside",
)
TEST_TOOLS = (
    "asyncssh",
    "hypothesis",
    "jsonschema",
    "playwright",
    "pytest",
    "pytest-timeout",
    "scikit-image",
)
N_PARALLEL_CASES = 2  # One case downloads while the other compiles.
CHECKOUT_BIN = Path(sys.prefix, "bin")
# The checkout's environment is left out, since its MPI and compiler would hide what installs lack.
OUTSIDE_PATH = [folder for folder in os.get_exec_path() if Path(folder) != CHECKOUT_BIN]


def git(*args: str) -> list[str]:
    """Run git in the checkout, and return its output split at white space."""
    return subprocess.check_output(["git", *args], cwd=ROOT, text=True).split()


(COMMIT,) = git("rev-parse", "HEAD")


class Sandbox:
    """A folder outside the checkout, with a Python environment in it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.prefix = folder / "env"
        self.path = [str(self.prefix / "bin"), *OUTSIDE_PATH]
        # Only the checkout's own build is optimised, which takes three times as long.
        write_compiler(folder / "quick-gcc", "-Og")
        self.variables = {"CC": str(folder / "quick-gcc")}

    def run(self, *args: str | Path, cwd: Path | None = None) -> str:
        """Run a command in the environment and return its output, or exit if it fails."""
        variables = {name: text for name, text in os.environ.items() if name != "PYTHONPATH"}
        variables["PATH"] = os.pathsep.join(self.path)
        variables.update(CONDA_ALWAYS_YES="true", MAMBA_ALWAYS_YES="true", **self.variables)
        process = subprocess.run(
            args, cwd=cwd or self.folder, env=variables, capture_output=True, text=True
        )
        if process.returncode:
            sys.exit(f"{' '.join(map(str, args))} failed:\n{process.stdout}{process.stderr}")
        return process.stdout + process.stderr

    def pip(self, *args: str | Path) -> None:
        """Run the environment's pip."""
        self.run(self.prefix / "bin/python", "-m", "pip", *args)

    def create(self, environment: str, version: str) -> None:
        """Create the environment, of any kind but "site", for a Python version."""
        if environment == "here":
            self.path.insert(1, str(CHECKOUT_BIN))
            del self.variables["CC"]  # The checkout's compiler may have a cache.
            self.run(sys.executable, "-m", "venv", "--system-site-packages", self.prefix)
        elif environment in ("pip", "oldest"):
            self.run(self._find_python(version), "-m", "venv", self.prefix)
        else:
            spec = (ROOT / "environment.yml").read_text()
            file = self.folder / "environment.yml"
            file.write_text(re.sub(r"- python=.*", f"- python={version}", spec))
            self.run(find_conda(), "env", "create", "--prefix", self.prefix, "--file", file)

    def _find_python(self, version: str) -> Path:
        """Return a Python of this version, installing it from conda-forge if there is none."""
        program = shutil.which(f"python{version}", path=os.pathsep.join(OUTSIDE_PATH))
        # pyenv has a shim for each version, which may be found and still fail to run.
        if program and not subprocess.run([program, "-V"], capture_output=True).returncode:
            return Path(program)
        prefix = self.folder / "python"
        channels = ("--override-channels", "--channel=conda-forge")
        self.run(find_conda(), "create", *channels, "--prefix", prefix, f"python={version}")
        return prefix / "bin/python"


def find_conda() -> str:
    """Return the path of micromamba, mamba or conda, or exit if there is none."""
    for name in ("micromamba", "mamba", "conda"):
        if program := shutil.which(name):
            return program
    sys.exit("this needs micromamba, mamba or conda")


def clone(sandbox: Sandbox, folder: Path) -> None:
    """Check out the last commit in a new folder."""
    sandbox.run("git", "clone", "--no-checkout", ROOT, folder)
    sandbox.run("git", "checkout", COMMIT, cwd=folder)


def build(sandbox: Sandbox, source: str) -> str:
    """Build the last commit as "git", "sdist" or "wheel", and return the URL to install."""
    if source == "git":
        return f"git+{ROOT.as_uri()}@{COMMIT}"
    checkout = sandbox.folder / "clone"
    dist = sandbox.folder / "dist"
    clone(sandbox, checkout)
    program = f"from setuptools import build_meta; build_meta.build_sdist({str(dist)!r})"
    sandbox.run(sys.executable, "-c", program, cwd=checkout)
    shutil.rmtree(checkout)
    (archive,) = dist.glob("*.tar.gz")
    if source == "wheel":
        sandbox.pip("wheel", "--no-deps", "--no-cache-dir", "--wheel-dir", dist, archive)
        (archive,) = dist.glob("*.whl")
    return archive.as_uri()


def install(sandbox: Sandbox, environment: str, url: str) -> None:
    """Install Delta from a URL with pip, into an environment that has been created."""
    if environment == "pip":
        sandbox.pip("install", "--no-compile", f"delta-ecei[mpich] @ {url}")
        return
    if environment == "oldest":
        project = PYPROJECT["project"]
        floors = PYPROJECT["build-system"]["requires"] + project["dependencies"]
        for extra in ("mpich", "tdms", "train"):
            floors += project["optional-dependencies"][extra]
        pins = [floor.replace(">=", "==") for floor in floors]
        sandbox.pip("install", "--no-compile", "--only-binary=:all:", *pins, *TEST_TOOLS)
    # With this environment's Cython, a compiler's cache has the kernels already.
    flags = ["--no-build-isolation"] if environment in ("here", "oldest") else []
    sandbox.pip("install", "--no-deps", "--ignore-installed", *flags, f"delta-ecei @ {url}")


def install_at_site(sandbox: Sandbox, site: StandInSite, sdist_url: str) -> None:
    """Run the sdist's scripts/install-site, as a user who has left another environment active."""
    archive = sandbox.folder / "dist" / Path(sdist_url).name
    sandbox.run("tar", "--extract", "--file", archive)
    sandbox.variables |= site.variables
    sandbox.path = [str(CHECKOUT_BIN), str(site.bin), *OUTSIDE_PATH]
    unpacked = sandbox.folder / archive.name.removesuffix(".tar.gz")
    sandbox.run(unpacked / "scripts/install-site", sandbox.prefix)
    sandbox.path[0] = str(sandbox.prefix / "bin")


def verify_site(sandbox: Sandbox, site: StandInSite) -> None:
    """Check that the site's programs and libraries are the ones in use, and that doctor knows."""

    def doctor() -> dict[str, dict[str, str]]:
        findings = json.loads(sandbox.run("delta-ecei", "doctor", "--json"))
        return {finding["topic"]: finding for finding in findings}

    for program in ("cc", "mpiexec"):
        assert shutil.which(program, path=os.pathsep.join(sandbox.path)) == str(site.bin / program)
    # This is what a user does next, to add a plug-in that depends on Delta.
    sandbox.pip("install", "--no-index", "delta-ecei")
    found = doctor()
    assert "DataMan" in found["engines"]["found"].split(", "), found["engines"]
    assert found["MPI"]["verdict"] == "ok", found["MPI"]
    assert f"loads {site.libmpi}, {site.libfabric}" in found["MPI"]["found"], found["MPI"]

    shutil.copy(site.libfabric, sandbox.prefix / "lib")
    assert "libfabric.so.1 shadows the site's" in doctor()["MPI"]["found"]


def run_tests(sandbox: Sandbox) -> None:
    """Run some of the commit's tests on the installed package."""
    folder = sandbox.folder / "commit"
    clone(sandbox, folder)
    shutil.rmtree(folder / "delta")
    (sandbox.prefix / "bin/mongod").symlink_to(CHECKOUT_BIN / "mongod")
    # An old library may use what a newer one has deprecated, so a warning is no error here.
    pytest = "pytest", "--quiet", "--override-ini=filterwarnings="
    sandbox.run(*pytest, "-m", "not slow", *QUICK_TESTS, cwd=folder / "tests")
    sandbox.run(*pytest, *WHOLE_TESTS, cwd=folder / "tests")


def verify_install(sandbox: Sandbox) -> None:
    """Check that the installed package is complete, and that its doctor, demo and examples work."""
    script = "import delta; print(delta.__path__[0])"
    package = Path(sandbox.run("python", "-c", script).strip())
    assert package.is_relative_to(sandbox.prefix), f"{package} is not the one that was installed"
    tracked = git("ls-tree", "-r", "--name-only", f"{COMMIT}:delta")
    missing = [name for name in tracked if not (package / name).exists()]
    assert not missing, f"the package lacks {missing}"

    sandbox.run("delta-ecei", "doctor")
    output = sandbox.run("delta-ecei", "demo", "--out", "found")
    assert "worker ranks" in output, f"the demo ran without MPI:\n{output}"
    sandbox.run("delta-ecei", "examples", "examples")
    examples = git("ls-tree", "-r", "--name-only", COMMIT, "configs", "deploy", "notebooks")
    copied = {path.name for path in (sandbox.folder / "examples").iterdir()}
    assert copied == {Path(name).name for name in examples}, f"the examples are {copied}"


def check(case: str) -> str:
    """Install and verify one ENVIRONMENT:PYTHON:SOURCE case, and return a line that reports it."""
    environment, version, source = case.split(":")
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder).resolve())
        started = time.monotonic()
        if environment == "site":
            site = StandInSite(sandbox.folder / "site")
            install_at_site(sandbox, site, build(sandbox, source))
            verify_install(sandbox)
            verify_site(sandbox, site)
        else:
            sandbox.create(environment, version)
            install(sandbox, environment, build(sandbox, source))
            verify_install(sandbox)
        if environment == "oldest":
            run_tests(sandbox)
        python = sandbox.run("python", "-V").strip()
    return f"{case}: the demo ran on {python}, in {time.monotonic() - started:.0f} s"


@click.command(help=__doc__.replace("\n\n    ", "\n\n\b\n    "))
@click.argument("cases", nargs=-1)
@click.option("--all", "run_all", is_flag=True, help="Each source in pip and in conda.")
def main(cases: tuple[str, ...], run_all: bool) -> None:
    """Check the chosen cases, and print a line for each."""
    for case in cases:
        if not CASE_PATTERN.fullmatch(case):
            raise click.BadParameter(f"write {case!r} as ENVIRONMENT:PYTHON:SOURCE")
    if run_all:
        cases = ALL_CASES
    with ThreadPoolExecutor(N_PARALLEL_CASES) as threads:
        for line in threads.map(check, cases or DEFAULT_CASES):
            click.echo(line)


if __name__ == "__main__":
    main()
