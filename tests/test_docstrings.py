"""The public interface has complete docstrings, and every example under delta/ runs.

An example runs in a working folder of its own, which holds:

- `ECEI.022289.GT.h5`: 14 simulated chunks of 20 ms, from -0.02 to 0.26 s;
- `runs/`: the complete run `example` of that shot, with the paper's four analyses of channel 1204
  against each of the 192 channels;
- `g022290.000050` and `island/`: the equilibrium and the runs `ecei`, `mirnov` and `dalpha` of a
  simulated shot with a 2/1 island.

It starts with the names `delta`, `np` and `run`, which is that run. In its output, `...` stands for
any text, and all white space counts as equal.
"""

import ast
import doctest
import inspect
import os
import re
import shutil
from pathlib import Path
from typing import get_type_hints

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import delta
from delta.results.derive import derive_documents
from delta.sources.kstar.simulator import simulate
from delta.storage import store_at
from delta.storage.ledger import Entry, Timing
from tests.support.records import stored_run

PACKAGE = Path(delta.__file__).parent
SHOT_FILE = "ECEI.022289.GT.h5"
ANALYSES = ["cross_power", "coherence", "cross_phase", "cross_correlation"]


def docstrings_in(node, name):
    """Read them from the source, since some modules load MPI or ADIOS2 when they are imported."""
    if ast.get_docstring(node):
        yield name, node.body[0]
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from docstrings_in(child, f"{name}.{child.name}")


def all_examples():
    for path in sorted(PACKAGE.rglob("*.py")):
        source = path.read_text()
        if ">>>" not in source:
            continue
        module = ".".join(path.relative_to(PACKAGE).with_suffix("").parts)
        for name, node in docstrings_in(ast.parse(source), module):
            text = node.value.value
            test = doctest.DocTestParser().get_doctest(text, {}, name, str(path), node.lineno - 1)
            if test.examples:
                yield pytest.param(test, id=name)


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory, island_folder):
    folder = tmp_path_factory.mktemp("examples")
    simulate(folder / SHOT_FILE, 14)
    source = {"kind": "kstar_ecei", "path": folder / SHOT_FILE}
    analysis = [{"kind": kind, "ref": "1204"} for kind in ANALYSES]
    stored_run(folder, source, "example", analysis=analysis).close()
    derive_documents(store_at(folder / "runs"), "example", should_detect=True)
    (folder / "config.json").unlink()
    shutil.copytree(island_folder / "runs", folder / "island")
    shutil.copy(island_folder / "g022290.000050", folder)
    return folder


@pytest.mark.parametrize("test", list(all_examples()))
@pytest.mark.slow
def test_the_example_runs(test, example_folder, tmp_path, monkeypatch):
    shutil.copytree(example_folder, tmp_path, copy_function=os.link, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    report = []
    with delta.open_run("runs") as run:
        test.globs = {"__name__": "__main__", "delta": delta, "np": np, "run": run}
        result = doctest.DocTestRunner(verbose=False, optionflags=flags).run(
            test, out=report.append
        )
    if result.failed:
        pytest.fail("".join(report), pytrace=False)
    assert result.attempted, "every example is skipped"


PUBLIC = {name: getattr(delta, name) for name in delta.__all__} | {
    returned.__name__: returned
    for returned in (Entry, Timing, get_type_hints(delta.Stream.status.fget)["return"])
}
CLASSES = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
MEMBERS = {
    f"{class_name}.{name}": member
    for class_name, cls in CLASSES.items()
    for base in cls.__mro__
    if base.__module__.startswith("delta")
    for name, member in vars(base).items()
    if not name.startswith("_") or (name == "__getitem__" and inspect.isfunction(member))
}
FUNCTIONS = {name: value for name, value in (PUBLIC | MEMBERS).items() if inspect.isfunction(value)}
PROPERTIES = {
    name: getter
    for name, member in MEMBERS.items()
    if (getter := getattr(member, "fget", None) or getattr(member, "func", None))
}


def sections_of(documented):
    assert documented.__doc__, "there is no docstring"
    sections = NumpyDocString(inspect.cleandoc(documented.__doc__))
    assert len(sections["Summary"]) == 1, "the summary is not one line"
    assert sections["Summary"][0].endswith("."), "the summary is not a sentence"
    return sections


def described_names(entries):
    """An entry may describe several names, as in `ref, cmp : str`."""
    names = (name for entry in entries if entry.desc for name in entry.name.split(","))
    return {name.strip(" *\\") for name in names}


def example_code(sections):
    examples = doctest.DocTestParser().get_examples("\n".join(sections["Examples"]))
    return "".join(example.source for example in examples)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_has_its_parameters_its_result_and_an_example(name):
    sections = sections_of(FUNCTIONS[name])
    signature = inspect.signature(FUNCTIONS[name])
    parameters = sections["Parameters"] + sections["Other Parameters"]
    assert described_names(parameters) == set(signature.parameters) - {"self"}
    returns_a_value = signature.return_annotation not in (None, "None")
    assert bool(sections["Returns"] or sections["Yields"]) == returns_a_value
    assert example_code(sections)


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_has_an_example_or_is_in_that_of_its_class(name):
    class_name, attribute = name.split(".")
    code = example_code(sections_of(PROPERTIES[name]))
    assert code or re.search(rf"\.{attribute}\b", example_code(sections_of(CLASSES[class_name])))


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_its_attributes_and_an_example(name):
    cls = CLASSES[name]
    sections = sections_of(cls)
    assigned = re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(cls))
    attributes = {*inspect.get_annotations(cls), *assigned}
    public = {attribute for attribute in attributes if not attribute.startswith("_")}
    assert public <= described_names(sections["Attributes"])
    assert example_code(sections)
