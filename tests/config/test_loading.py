import json

import pytest

from delta.analysis.shot_plan import check_config
from delta.config.hops import hops
from delta.config.loading import ConfigFile, public_config, redact
from delta.errors import InputError
from tests.support.records import load

SOURCE = {"kind": "kstar_ecei", "path": "shot.h5"}
BILLION_VALUES = "a0: &a0 1\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 10)
)


def from_text(folder, name, text, *overrides, shot=None):
    (folder / name).write_text(text)
    return ConfigFile(folder / name, overrides, shot).load()


def test_only_the_source_is_required(tmp_path):
    config = load(tmp_path, source=SOURCE)
    assert config.source.path == str(tmp_path / "shot.h5")
    assert (config.stft.nfft, config.stft.hop, config.precision) == (512, 256, "single")
    kinds = [analysis.kind for analysis in config.analysis]
    assert kinds == ["cross_power", "coherence", "cross_phase", "cross_correlation"]
    assert (config.storage.backend, config.storage.path) == ("local", str(tmp_path / "runs"))
    assert [str(hop) for hop in hops(config)] == ["DataMan at 127.0.0.1:50001"]


def test_yaml(tmp_path):
    text = """
    source: {kind: kstar_ecei, path: a.h5}
    analysis: [{kind: coherence, ref: 0101, band_hz: [0, 6e4]}]
    storage: {backend: null}
    """
    config = from_text(tmp_path, "c.yaml", text)
    assert (config.analysis[0].ref, config.analysis[0].band_hz) == ("0101", (0, 60_000))
    assert (config.storage.backend, config.storage.path) == ("null", None)


def test_the_command_line_overrides_the_file(tmp_path):
    text = json.dumps(
        {
            "shot": 1,
            "source": SOURCE | {"path": "{shot:06d}.h5"},
            "analysis": [{"kind": "coherence"}],
        }
    )
    overrides = ["stft.nfft=500", "analysis.0.band_hz=[1, 2]", "relay.params.Port=6000"]
    config = from_text(tmp_path, "c.json", text, *overrides, shot=77)
    assert config.source.path == str(tmp_path / "000077.h5")
    assert (config.stft.nfft, config.analysis[0].band_hz, hops(config)[1].port) == (
        500,
        (1, 2),
        6000,
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": {"kind": "array"}}, "source.path is missing: add it"),
        ({"source": SOURCE | {"time_s": [2, 1]}}, r"source.time_s .* the lower first"),
        ({"source": SOURCE | {"dataset": "a"}}, "source.dataset does not apply"),
        ({"source": SOURCE | {"path": "{shot}.h5"}}, "no shot is given.*--shot"),
        ({"stfft": {}}, "stfft is not a known key: did you mean 'stft'"),
        ({"stft": {"nfft": "many"}}, "stft.nfft cannot be this text: write a whole number"),
        ({"stft": {"nfft": 16384}}, "nfft 16384 exceeds source.chunk_size 10000: lower stft.nfft"),
        ({"stft": {"nfft": 8000}}, "coherence 1 everywhere: lower stft.nfft"),
        ({"stft": {"overlap": 1}}, "stft.overlap cannot.*below 1"),
        ({"stft": {"window": "hnn"}}, "stft.window 'hnn' is not usable"),
        ({"transport": {"engine": "dataman2"}}, "transport.engine.*did you mean 'DataMan'"),
        ({"transport": {"params": {"Port": 70000}}}, "transport.params.Port cannot.*at most"),
        ({"relay": {"params": {"Port": 50002}}}, "relay.params.Port 50002 overlaps"),
        ({"storage": {"path": "mongodb://me:pw@db"}}, "storage.path is a folder: give a URI as"),
        ({"storage": {"uri": "mongodb://db"}}, "storage.uri is given without a backend"),
        ({"analysis": ["coherence"] * 257}, "analysis lists over 256"),
        ({"stft": {"nfft": 2**21}}, "stft.nfft cannot.*at most 1048576"),
        ({"stft": {"nfft": 512.5}}, "stft.nfft cannot be this number"),
        ({"source": SOURCE | {"positions": {"1204": [1]}}}, "source.positions.*two numbers"),
        ({"nfft": 64}, "nfft is not a known key: put it in stft"),
        ({"stft": {"window": "Blackman-Haris"}}, "did you mean 'blackmanharris'"),
        ({"analysis": []}, "analysis is empty"),
        ({"analysis": [{"kind": "coherense"}]}, r"analysis\[0\].kind.*did you mean 'coherence'"),
        (
            {"analysis": [{"kind": "coherence"}] * 2},
            r"analysis\[1\]: the name 'coherence' is taken",
        ),
        ({"analysis": [{"kind": "coherence", "name": "time"}]}, "the name 'time' is taken"),
        ({"analysis": [{"kind": "coherence", "name": "../x"}]}, "cannot name a folder"),
        ({"analysis": [{"kind": "coherence", "max_lag_s": 1}]}, "max_lag_s does not apply"),
        ({"analysis": [{"kind": "auto_power", "ref": "0101"}]}, "ref does not apply.*channels"),
        ({"analysis": [{"kind": "coherence", "pairs": "vertical", "ref": 1}]}, "conflicts"),
        ({"storage": {"backend": "mongo", "datastore": "files"}}, "storage.path is missing"),
    ],
)
def test_a_wrong_setting_gives_its_key_the_cause_and_the_remedy(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        check_config(load(tmp_path, **{"source": SOURCE} | settings))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{\n"shot": 1,,}', "c.json: line 2, column 11"),
        ("c.json", '{"shot": 1, "shot": 2}', "'shot' appears twice"),
        ("c.yaml", "shot: 1\nshot: 2", "line 2, column 1: the key 'shot' appears twice"),
        ("c.json", '{"shot": 1, "Shot": 2}', "shot appears twice, also as 'Shot'"),
        ("c.json", '{"a": ' + "[" * 40 + "]" * 40 + "}", "nested more than 32 deep"),
        ("c.json", '{"a": ' + "[" * 10**5, "nested more than 32 deep"),
        ("c.yaml", "a: &a [*a]", "nested more than 32 deep"),
        ("c.yaml", BILLION_VALUES, "more than 200000 values"),
        ("c.json", " " * (2**22 + 1), "over 4 MiB"),
        ("c.json", '{"shot": ' + "9" * 5000 + "}", "cannot be read"),
        ("c.yaml", "shot: [1", "c.yaml: line 1"),
        ("c.yaml", "", "holds no settings"),
        ("c.yaml", "shot: !!python/name:os.getpid ''", "c.yaml: line 1"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, name, text)


@pytest.mark.parametrize("override", ["nfft", "=1", "source.kind.x=1", "analysis.4.kind=coherence"])
def test_a_broken_override(tmp_path, override):
    with pytest.raises(InputError, match="--set"):
        from_text(tmp_path, "c.json", json.dumps({"source": SOURCE}), override)


@pytest.mark.parametrize(
    "uri",
    [
        "mongodb://me:hunter2@db:27017/runs",
        "mongodb://me:hun@ter2@db/runs",
        "mongodb://me:hunter2?x@db/runs",
        "mongodb://db/?tlsCertificateKeyFilePassword=hunter2",
        "me:hunter2@db",
    ],
)
def test_no_password_is_shown_or_recorded(tmp_path, uri):
    config = load(tmp_path, source=SOURCE, storage={"backend": "mongo", "uri": uri})
    assert "ter2" not in redact(uri) + json.dumps(public_config(config))
