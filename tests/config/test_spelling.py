"""Configs as people type them give what the clean one does."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from delta.analysis.shot_plan import check_config, plan_shot
from delta.config.loading import ConfigFile, public_config
from delta.errors import InputError
from delta.registry.analyses import analysis_kinds
from delta.sources import open_source
from tests.support.config_mutations import mutate
from tests.support.records import load

CONFIGS = Path(__file__).parents[2] / "configs"
CLEAN = """\
shot: 22289
source:
  kind: kstar_ecei
  path: /data/ECEI.{shot:06d}.GT.h5
  chunk_size: 10000
  fs: 500000
  mask_bad: false
  time_s: [0, 0.5]
transport: {engine: DataMan, params: {IPAddress: 127.0.0.1, Port: 50001}}
stft: {nfft: 500, window: hamming, detrend: none}
analysis:
  - {kind: cross_phase, pairs: vertical}
  - {kind: coherence, name: '2024', ref: 1203}
storage: {backend: local, path: /home/kim/runs}
"""


def loaded(folder, data, name="c.yaml", *overrides):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return ConfigFile(folder / name, overrides).load()


@pytest.mark.parametrize("name", ["c.yaml", "c.json", "C.JSON", "c.txt"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_as_windows_saves_it(tmp_path, name, encoding):
    text = json.dumps(yaml.safe_load(CLEAN), indent=1) if "json" in name.lower() else CLEAN
    saved = text.replace("\n", "\r\n").encode(encoding)
    assert loaded(tmp_path, saved, name) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("22289", "'022289'"),
        ("22289", "022289"),
        ("10000", "10000.0"),
        ("10000", "' 1e4 '"),
        ("10000", "10_000"),
        ("500000", "5e5"),
        ("500000", "'5.0E+5'"),
        ("50001", "'50001'"),
        ("[0, 0.5]", "['0', 5e-1]"),
        ("false", "'False'"),
        ("false", "no"),
        ("kstar_ecei", "KSTAR-ECEI"),
        ("chunk_size", "Chunk-Size"),
        ("source", "SOURCE"),
        ("analysis", "Analysis"),
        ("DataMan", "dataman"),
        ("IPAddress", "ip_address"),
        ("hamming", "Hamming"),
        ("none", "None"),
        ("none", "off"),
        ("none", "null"),
        ("cross_phase", "cross-phase"),
        ("cross_phase", "crossphase"),
        ("cross_phase", "Cross Phase"),
        ("vertical", "VERTICAL"),
        ("'2024'", "2024"),
        ("1203", "1203.0"),
        ("/home/kim", "~"),
        ("/home/kim", "$HOME"),
        ("/data", "${DATA}"),
        ("shot: 22289", "$schema: delta.schema.json\nshot: 22289\nprocessor:\npreprocess:\nrelay:"),
    ],
)
def test_as_people_type_it(tmp_path, monkeypatch, clean, typed):
    monkeypatch.setenv("HOME", "/home/kim")
    monkeypatch.setenv("DATA", "/data")
    assert clean in CLEAN
    assert loaded(tmp_path, CLEAN.replace(clean, typed)) == loaded(tmp_path, CLEAN)


@pytest.mark.parametrize("key", ["stft.detrend", "storage.backend", "stft.nfft"])
def test_a_blank_value_is_not_taken_for_null(tmp_path, key):
    with pytest.raises(InputError, match=f"{key} cannot be"):
        loaded(tmp_path, CLEAN, "c.yaml", f"{key}=")
    with pytest.raises(InputError, match=f"{key} cannot be"):
        loaded(tmp_path, re.sub(rf"({key.partition('.')[2]}:) \w+", r"\1 ", CLEAN))


def test_the_command_line_is_as_lenient(tmp_path):
    config = loaded(tmp_path, CLEAN, "c.yaml", "STFT.NFFT=1.024e3", "Analysis=Cross-Power")
    assert (config.stft.nfft, [each.kind for each in config.analysis]) == (1024, ["cross_power"])


@pytest.mark.parametrize(
    "typed", ["GT0101", "ECEI_GT0101", "gt0101", "0101", "101", "' 0101 '", "[0101]", "0101-0101"]
)
def test_a_channel_by_any_of_its_names(tmp_path, shot_file, typed):
    text = f"source: {{kind: kstar_ecei, path: {shot_file}}}\nanalysis:\n- kind: coherence\n"
    config = loaded(tmp_path, f"{text}  ref: {typed}")
    with open_source(config) as source:
        (output,) = plan_shot(config, source.header).plan.outputs
    assert output.ref == [(0, 192)]


@pytest.mark.slow
def test_a_variable_that_is_not_set_is_refused_only_where_it_is_used(launch, monkeypatch):
    monkeypatch.delenv("NOT_HERE", raising=False)
    source = {"kind": "array", "path": "$NOT_HERE/a.npz"}
    config = launch.config(source=source, transport={"engine": "BP5"})
    launch.role("generator", config).ends_with(2, "source.path has $NOT_HERE, which is not set")
    launch.role("processor", config).wait_for_log("waiting for a stream")
    elsewhere = launch.role("processor", config, "--set", "storage.path=${NOT_HERE}/runs")
    elsewhere.ends_with(2, "storage.path has ${NOT_HERE}")


def test_the_schema_that_is_shipped_is_the_settings_own(launch, tmp_path):
    schema = json.loads((CONFIGS / "delta.schema.json").read_text())
    assert json.loads(launch.delta("schema").ends_with(0).out) == schema, "run `delta-ecei schema`"
    jsonschema.Draft202012Validator.check_schema(schema)
    kinds = schema["$defs"]["AnalysisSettings"]["properties"]["kind"]["examples"]
    assert kinds == list(analysis_kinds())
    for path in set(CONFIGS.glob("*.[jy]*")) - {CONFIGS / "delta.schema.json"}:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    jsonschema.validate(public_config(loaded(tmp_path, CLEAN)), schema)
    with pytest.raises(jsonschema.ValidationError, match="nftt"):
        jsonschema.validate(yaml.safe_load(CLEAN.replace("nfft", "nftt")), schema)


@pytest.mark.slow
@settings(max_examples=200)
@given(st.data())
def test_any_settings_give_a_config_or_a_refusal(tmp_path, data):
    document = mutate(public_config(loaded(tmp_path, CLEAN)), data)
    try:
        config = load(tmp_path, **document)
        check_config(config)
    except InputError as error:
        assert ": " in str(error).removeprefix(f"{tmp_path}/config.json: ")  # noqa: PT017
        return
    assert 8 <= config.stft.nfft < config.source.chunk_size


@pytest.mark.slow
@settings(max_examples=300)
@given(st.data(), st.sampled_from(["c.yaml", "c.json"]))
def test_any_text_gives_a_config_or_a_refusal(tmp_path, data, name):
    text = (CLEAN if name == "c.yaml" else json.dumps(yaml.safe_load(CLEAN))).encode()
    at, cut = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 5))
    slips = [
        b"!!int ",
        b"!!binary ",
        b"!!set ",
        b"&a ",
        b"*a",
        b"<<: ",
        b"? [",
        b'"\\ud800"',
        b"\t",
        b"0x",
    ]
    slip = data.draw(st.binary(max_size=3) | st.sampled_from(slips))
    try:
        config = loaded(tmp_path, text[:at] + slip + text[at + cut :], name)
    except InputError as error:
        assert str(error).startswith(f"{tmp_path / name}: ")  # noqa: PT017
        return
    assert json.dumps(public_config(config))
