"""The table of analysis families is consistent, and only it and the families know their names."""

import ast
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import pytest

import delta
from delta.analysis.families.base import Batch, InputForm
from delta.config.analyses import AnalysisSettings
from delta.config.steps import StepKind
from delta.registry.analyses import FAMILIES, PAPER_ANALYSES, analysis_kinds

PACKAGE = Path(delta.__file__).parent
# A preprocessing step may have the same name as an analysis.
NAMES = {*FAMILIES, *analysis_kinds()} - set(get_args(StepKind))
# A new family needs no change to any of these.
MAY_KNOW_NAMES = {
    "analysis/families/": "Each family tells its own kinds apart.",
    "config/legacy/": "It translates the analyses of the original Delta.",
    "spectral/cross.py": "The cross family's kernel calls its quantities by the same names.",
    "spectral/gpu_spectra.py": "So does that kernel's GPU version.",
    "bench/agreement.py": "It has a measure of error for each of the paper's four analyses.",
    "results/averages/cross_sources.py": "It looks for stored results that give S.",
}
KIND_OF_AN_ANALYSIS = re.compile(r"(output|analysis)\.kind")


def compares_a_name(node):
    """Whether this tests a value against such a name, or an analysis's kind against anything."""
    if isinstance(node, ast.Compare):
        operands = [node.left, *node.comparators]
    elif isinstance(node, ast.Match):
        operands = [node.subject]
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        operands += [part.value for part in patterns if isinstance(part, ast.MatchValue)]
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").endswith("swith"):
        operands = [node.func.value, *node.args]
    else:
        return False
    items = [item for operand in operands for item in getattr(operand, "elts", [operand])]
    # Most names are ordinary words, such as "cross", so they count only next to a kind or a family.
    is_about_kinds = re.search("kind|family", " ".join(map(ast.unparse, operands)))
    return any(
        item.value in (NAMES if is_about_kinds else PAPER_ANALYSES)
        if isinstance(item, ast.Constant)
        else KIND_OF_AN_ANALYSIS.fullmatch(ast.unparse(item))
        for item in items
    )


@pytest.mark.parametrize(
    "code",
    [
        'family == "cross"',
        'each.kind not in ("skewness", "kurtosis")',
        '"coherence" in dataset',
        "output.kind in UP_TO_ONE",
        'each.kind.startswith("bicoherence")',
        'match kind:\n case "skw" | "other": pass',
    ],
)
def test_a_comparison_is_noticed(code):
    assert any(map(compares_a_name, ast.walk(ast.parse(code))))


def test_no_other_module_compares_the_name_of_a_family_or_an_analysis():
    texts = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
    may_compare = re.compile(f'{KIND_OF_AN_ANALYSIS.pattern}|"({"|".join(NAMES)})"')
    comparing = {
        name
        for name, text in texts.items()
        if may_compare.search(text) and any(map(compares_a_name, ast.walk(ast.parse(text))))
    }
    assert {name for name in comparing if not name.startswith(tuple(MAY_KNOW_NAMES))} == set()
    for prefix in MAY_KNOW_NAMES:
        assert any(name.startswith(prefix) for name in comparing), f"{prefix} need not be listed"


def test_no_module_imports_a_family():
    imports = re.compile(r"^\s*(from|import) delta\.analysis\.families\b(?!\.base)", re.MULTILINE)
    assert [path for path in PACKAGE.rglob("*.py") if imports.search(path.read_text())] == []


@pytest.mark.parametrize("name", FAMILIES)
def test_an_entry_is_consistent(name):
    family = FAMILIES[name]
    batch_class = resolve_name(family.batch_class)
    assert issubclass(batch_class, Batch)
    assert isinstance(batch_class.input_form, InputForm)
    for kind, spec in family.kinds.items():
        assert analysis_kinds()[kind] is family, "another family has a kind of this name"
        assert spec.config_keys <= set(AnalysisSettings.__struct_fields__)
        assert set(spec.extra_outputs.values()) <= set(family.kinds)


def test_no_family_loads_a_heavy_library_in_the_workers():
    modules = ", ".join(family.batch_class.partition(":")[0] for family in FAMILIES.values())
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "xarray", "matplotlib"} & set(loaded)
