"""A new engine is one module and one entry in the table, and no other module knows its name."""

import ast
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

import delta
from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.model.chunkset import ChunkSet
from delta.model.names import normalise_name
from delta.registry.engines import ENGINES, EngineSpec
from tests.support.hops import ALL, Consumer, Producer
from tests.support.records import check_noise_run, noise_source

PACKAGE = Path(delta.__file__).parent
TOY = EngineSpec(
    sender="tests.registry.toy_engine:ToySender",
    receiver="tests.registry.toy_engine:ToyReceiver",
)


@pytest.fixture
def toy_in_child_processes(tmp_path, monkeypatch):
    """Add the entry in every Python that the test starts, as if it were written in the table."""
    folder = tmp_path / "site"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(
        f"from delta.registry.engines import ENGINES, EngineSpec\nENGINES['Toy'] = {TOY!r}\n"
    )
    for path in (Path(__file__).parents[2], folder):
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_the_toy_engine_carries_and_resumes_a_stream(tmp_path, monkeypatch, stop, compression):
    monkeypatch.setitem(ENGINES, "Toy", TOY)
    settings = HopSettings(engine="Toy", path=str(tmp_path), compression=compression)
    hop = Hop("transport", settings)
    with closing(Producer(ThreadPoolExecutor(1))) as producer:
        sending = producer.start(hop)
        Consumer().receive(hop, stop).has_it_all()
        assert sending.result().n_compressed == (21 if compression == "lz4" else 0)
    assert list(Consumer(have=ALL - ChunkSet.of(3, 20)).receive(hop, stop).parts) == [3, 20]
    with pytest.raises(ValueError, match="delete_stored cannot apply to Toy"):
        replace(settings, delete_stored=True)


@pytest.mark.slow
@pytest.mark.usefixtures("toy_in_child_processes")
def test_the_toy_engine_carries_a_run_through_a_middleman(launch, tmp_path):
    source, samples = noise_source(tmp_path)
    config = launch.config(
        source=source,
        stft={"nfft": 64},
        transport={"engine": "Toy", "compression": "zstd"},
        relay={"engine": "toy"},
    )
    launch.run(config).ends_with(0)
    check_noise_run(delta.open_run(tmp_path / "runs"), samples)


@pytest.mark.slow
@pytest.mark.usefixtures("toy_in_child_processes")
def test_the_commands_know_the_toy_engine_from_its_entry(launch, tmp_path):
    config = launch.config(source=noise_source(tmp_path)[0], transport={"engine": "Toy"})
    schema = json.loads(launch.delta("schema").ends_with(0).out)
    assert "Toy" in schema["$defs"]["HopSettings"]["properties"]["engine"]["enum"]
    assert "Toy at " in launch.delta("check", "--config", config).ends_with(0).out
    assert "HDF5, Toy" in launch.delta("doctor", "--config", config).ends_with(0).out
    launch.delta("tune", "--config", config).ends_with(0)
    launch.delta("check", "--config", config, "--set=transport.engine=Tog").ends_with(2, "Toy")


def comparisons_with_engine_names(source):
    """Return the lines on which a comparison or a `case` has an engine's name as a literal."""
    names = set(map(normalise_name, ENGINES))

    def is_name(node):
        if isinstance(node, ast.Tuple | ast.List | ast.Set):
            return any(map(is_name, node.elts))
        return isinstance(node, ast.Constant) and normalise_name(node.value) in names

    return [
        node.lineno
        for node in ast.walk(ast.parse(source))
        if (isinstance(node, ast.Compare) and any(map(is_name, [node.left, *node.comparators])))
        or (isinstance(node, ast.MatchValue) and is_name(node.value))
    ]


@pytest.mark.parametrize(
    "source",
    ['hop.engine == "SST"', 'name not in ("dataman", 1)', 'match name:\n case "BP5": pass'],
)
def test_a_comparison_with_an_engine_name_is_found(source):
    assert comparisons_with_engine_names(source)


def test_no_module_compares_engine_names():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in PACKAGE.rglob("*.py")
        for line in comparisons_with_engine_names(path.read_text())
    ]
    assert not found, "give EngineSpec a field for what these lines need to know"
