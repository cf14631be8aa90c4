"""Only the tables know the names of stores and source kinds, and they load no code early."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import delta
from delta.registry.sources import SOURCE_KINDS
from delta.registry.stores import STORES

PACKAGE = Path(delta.__file__).parent
NAMES = {*STORES, *SOURCE_KINDS}


def compares_a_name(node):
    """Whether this compares or matches something called a backend or a kind with such a name."""
    if isinstance(node, ast.Compare):
        subject, operands = node, [node]
    elif isinstance(node, ast.Match):
        subject, operands = node.subject, [case.pattern for case in node.cases]
    else:
        return False
    parts = (part for operand in operands for part in ast.walk(operand))
    has_name = any(isinstance(part, ast.Constant) and part.value in NAMES for part in parts)
    return has_name and any(word in ast.unparse(subject) for word in ("backend", "kind"))


@pytest.mark.parametrize(
    "code",
    [
        'settings.backend == "mongo"',
        'storage.get("backend") != "local"',
        'kind in ("kstar_ecei", "array")',
        'match source.kind:\n case "live": pass',
    ],
)
def test_a_comparison_is_noticed(code):
    assert any(map(compares_a_name, ast.walk(ast.parse(code))))


def test_no_module_compares_the_name_of_a_store_or_a_source_kind():
    # The translation of the original Delta's configs has to know that program's names.
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE / "config/legacy"]
    texts = {path: path.read_text() for path in paths}
    comparisons = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}"
        for path, text in texts.items()
        if any(f'"{name}"' in text for name in NAMES)
        for node in ast.walk(ast.parse(text))
        if compares_a_name(node)
    ]
    assert len(texts) > 100
    assert comparisons == []


def test_the_libraries_of_stores_and_sources_are_imported_only_on_use():
    code = "import sys, delta.sources, delta.storage; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"h5py", "pymongo", "zarr"} & set(modules)
