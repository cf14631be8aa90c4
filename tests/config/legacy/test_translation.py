"""The original Delta's two forms give what today's clean form does."""

import copy
import json
import logging

import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.restoration import denoise_wavelet

import delta
from delta.bench.inline import read_chunks, run_inline
from delta.config.legacy.transport import HopSections
from delta.config.loading import ConfigFile
from delta.errors import InputError
from delta.sources import open_source
from delta.spectral.windows import make_window
from tests.support.config_mutations import mutate
from tests.support.ecei_files import COUNTS, write_ecei_file
from tests.support.legacy_configs import FORM_2020, FORM_2022
from tests.support.oracle import worst_error
from tests.support.records import load

CHUNK = slice(6000, 7000)  # one with plasma
SOURCE = {"kind": "kstar_ecei", "path": "a.h5", "chunk_size": 1000, "max_chunks": 500}
SOURCE |= {"offset_window_s": [-0.099, -0.089]}
CLEAN = {"shot": 22289, "transport": {"engine": "BP4", "path": "."}, "storage": {"path": "out"}}
CLEAN_2022 = CLEAN | {
    "source": SOURCE | {"channels": "1203-1304", "fs": 5e4, "attributes": {"dev": "GT"}},
    "stft": {"nfft": 64},
    "analysis": [
        {"kind": "cross_correlation", "ref": "1203-1204", "cmp": "1203-1304"},
        {"kind": "coherence", "ref": "1203-1304", "cmp": "1203-1304"},
    ],
}
CLEAN_2020 = CLEAN | {
    "source": SOURCE
    | {"channels": "GT1203-1304", "attributes": {"TFcurrent": 18.0, "SampleRate": 50, "Mode": "X"}},
    "stft": {"nfft": 64},
    "analysis": [
        {"kind": "cross_phase", "ref": "GT1203-1204", "cmp": "GT1203-1304"},
        {"kind": "cross_phase", "name": "cross_phase_2", "ref": "GT1304", "cmp": "GT1303"},
    ],
}


@pytest.fixture(autouse=True)
def _in_the_users_folder(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


def changed(form, **changes):
    """Keys are joined by __. A value of ... removes one."""
    document = copy.deepcopy(form)
    for dotted, value in changes.items():
        *parents, key = dotted.split("__")
        node = document
        for parent in parents:
            node = node[int(parent) if parent.isdecimal() else parent]
        node.pop(key) if value is ... else node.update({key: value})
    return document


@pytest.mark.slow
@pytest.mark.parametrize(("form", "clean"), [(FORM_2022, CLEAN_2022), (FORM_2020, CLEAN_2020)])
def test_each_form_is_the_clean_one_and_converts_to_it(launch, tmp_path, caplog, form, clean):
    expected = load(tmp_path, **clean)
    assert load(tmp_path, **form) == expected
    assert caplog.text.count("corrected here") == 1

    launch.config("old.json", **form)
    (tmp_path / "printed.json").write_text(
        launch.delta("convert-config", "old.json").ends_with(0).out
    )
    assert ConfigFile(tmp_path / "printed.json").load() == expected
    (tmp_path / "new").mkdir()
    words = "convert-config", "--config", "old.json", "--out", "new/c.yaml"
    launch.delta(*words).ends_with(0)
    moved = ConfigFile(tmp_path / "new/c.yaml").load()
    assert (moved.source.path, moved.analysis) == (f"{tmp_path}/new/../a.h5", expected.analysis)
    launch.delta(*words).ends_with(2, "File exists")
    launch.delta("convert-config", "new/c.yaml").ends_with(2, "today's form already")


def test_what_is_switched_off_is_listed(tmp_path, caplog):
    off = dict.fromkeys(
        ["analysis___crosspower", "analysis__crosscorr_copy", "preprocess__xx_plot"], 1
    )
    load(tmp_path, **changed(FORM_2022, **off))
    for name in ("storage_null", "analysis_gpu", "preprocess.no_wavelet", "analysis._crosspower"):
        assert name in caplog.text.partition("ignored: ")[2]


@pytest.mark.parametrize(
    ("form", "changes", "phrase"),
    [
        (FORM_2022, {"analysis__coherense": {}}, "analysis.coherense.*did you mean 'coherence'"),
        (FORM_2022, {"analysis__coherence_cx": {}}, "did you mean 'coherence_c"),
        (FORM_2022, {"preprocess__bandpas_fir": {}}, "did you mean 'bandpass_fir'"),
        (FORM_2022, {"preprocess__stft__nftt": 8}, "did you mean 'nfft'"),
        (FORM_2022, {"analysis__coherence_yc": {}}, "did you mean 'coherence"),
        (FORM_2022, {"analysis__cross_correlation": {}}, "did you mean 'crosscorr'"),
        (FORM_2022, {"preprocess__plot ": {"plot_dir": "."}}, "plot.time_range is missing"),
        (FORM_2022, {"diagnostics": {}, "diagnostic": ...}, "did you mean 'diagnostic'"),
        (FORM_2020, {"fft_params__detrend": -1}, "stft.detrend cannot be"),
        (FORM_2022, {"storrage": {}}, "did you mean 'storage'"),
        (FORM_2022, {"preprocess__bandpass_fir": {"N": 5}}, "comes after stft"),
        (FORM_2022, {"analysis": ...}, "no analysis is switched on"),
        (FORM_2022, {"diagnostic__name": "nstxgpi"}, "write kstarecei"),
        (FORM_2022, {"storage__backend": "numphy"}, "use numpy, mongo or null"),
        (FORM_2020, {"task_list__0__analysis": "cross_fase"}, "did you mean 'cross_phase'"),
        (FORM_2020, {"source__source_file": ...}, "source.source_file is missing"),
    ],
)
def test_a_near_miss_is_refused(tmp_path, form, changes, phrase):
    with pytest.raises(InputError, match=phrase):
        load(tmp_path, **changed(form, **changes))


def run_of(folder, form, run_id="run"):
    mostly_plasma = np.hstack([COUNTS[:, :2000], COUNTS[:, 5000:], COUNTS[:, 5000:]])
    write_ecei_file(folder / "a.h5", counts=mostly_plasma)
    config = load(folder, **form)
    with open_source(config) as source:
        run_inline(config, source.header, read_chunks(source), run_id)
    return delta.open_run(folder / "out", run_id)


def preprocessed(folder, run_id, source_keys, **steps):
    """What the analysis null stores."""
    source = {f"diagnostic__datasource__{key}": value for key, value in source_keys.items()}
    preprocess = steps | FORM_2022["preprocess"]
    form = changed(FORM_2022, preprocess=preprocess, analysis={"null": {}}, **source)
    return run_of(folder, form, run_id)["signal"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "arguments", "design"),
    [
        ("bandpass_fir", {"N": 5, "Wn": [0.2, 0.36], "btype": "bandpass"}, scipy.signal.butter),
        ("bandpass_fir", {"N": 3, "Wn": 8000, "fs": 50000}, scipy.signal.butter),
        (
            "bandpass_iir",
            {"wp": [0.2, 0.36], "ws": [0.15, 0.45], "gpass": 1, "gstop": 40},
            scipy.signal.iirdesign,
        ),
    ],
)
def test_its_filters_take_scipys_arguments(tmp_path, name, arguments, design):
    arguments = arguments | {"output": "sos"}
    raw = preprocessed(tmp_path, "raw", {})[:, CHUNK]
    found = preprocessed(tmp_path, "filtered", {}, **{name: arguments})[:, CHUNK]
    expected = scipy.signal.sosfiltfilt(design(**arguments), raw)
    assert worst_error(found[:, 400:600], expected[:, 400:600]) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{}, {"wavelet": "db5", "wavelet_levels": 3, "mode": "hard"}])
def test_its_wavelet_takes_scikit_images_arguments(tmp_path, arguments):
    arguments = arguments | {"rescale_sigma": False}
    one_chunk = {"chunk_size": 8000}
    raw = preprocessed(tmp_path, "raw", one_chunk).to_numpy().astype(float)
    found = preprocessed(tmp_path, "denoised", one_chunk, wavelet=arguments)
    assert worst_error(found, [denoise_wavelet(row, **arguments) for row in raw]) < 1e-3


def test_null_bicoherence_and_skw(tmp_path):
    ends = {"ref_channels": "GT1203", "cmp_channels": "GT1303"}
    tasks = [{"analysis": name} | ends for name in ("null", "bicoherence", "skw")]
    optics = {"ECEI_cfg__LoFreq": 94, "ECEI_cfg__LensFocus": 500, "ECEI_cfg__LensZoom": 200}
    run = run_of(tmp_path, changed(FORM_2020, task_list=tasks, **optics))
    assert run.analyses == ["signal", "bicoherence", "bicoherence_sum", "skw"]
    assert run["signal"].channel.values.tolist() == ["1203", "1204", "1303", "1304"]
    samples = run["signal"][:, CHUNK]
    for kind in ("bicoherence", "skw"):
        chosen = {"analyses": kind, "ref": 0, "cmp": 2, "R": samples.R, "z": samples.z}
        expected = delta.analyze(samples, 5e4, 64, **chosen)[kind]
        assert expected.max() > 0
        found = run[kind][CHUNK.start // 1000]
        np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max().item())


def test_gpu_kernels(tmp_path):
    config = load(tmp_path, **changed(FORM_2022, analysis=FORM_2022["analysis_gpu"]))
    assert config.device == "gpu"
    assert [each.kind for each in config.analysis] == ["coherence", "cross_phase", "cross_power"]


@pytest.mark.parametrize(
    ("name", "scipys"), [("rectwin", "boxcar"), ("hamm", "hamming"), ("kaiser", ("kaiser", 30))]
)
def test_windows_and_detrending_by_number(tmp_path, name, scipys):
    changes = {"ECEI": FORM_2020["ECEI_cfg"], "ECEI_cfg": ..., "fft_params__detrend": 1}
    stft = load(tmp_path, **changed(FORM_2020, fft_params__window=name, **changes)).stft
    np.testing.assert_allclose(make_window(stft.window, 64), scipy.signal.get_window(scipys, 64))
    assert stft.detrend == "linear"


def test_hft248d_has_the_published_bandwidth_and_side_lobes():
    window = make_window("HFT248D", 1000)
    assert len(window) * (window**2).sum() / window.sum() ** 2 == pytest.approx(5.6512, abs=1e-4)
    response = np.abs(np.fft.rfft(window, 16_000)) / window.sum()
    assert 20 * np.log10(response[16 * 11 :].max()) == pytest.approx(-248.4, abs=0.5)


def test_sections_are_chosen_by_name_and_a_far_address_is_warned_of(tmp_path, caplog):
    far = {"engine": "dataman", "params": {"IPAddress": "192.0.2.7", "Port": "50055"}}
    (tmp_path / "c.json").write_text(json.dumps(changed(FORM_2022, transport_nersc=far)))
    config = ConfigFile(
        tmp_path / "c.json", sections=HopSections("transport_rx", "transport_nersc")
    ).load()
    assert (config.transport.engine, config.relay.params.port) == ("BP4", 50055)
    assert config.relay.insecure
    assert "192.0.2.7, and this form has no secret" in caplog.text
    with pytest.raises(InputError, match="no section transport_kstar"):
        ConfigFile(tmp_path / "c.json", sections=HopSections("transport_kstar")).load()


def test_the_mongo_secret_is_used_and_never_copied(launch, tmp_path):
    (tmp_path / "mongo_secret").write_text("kim\r\nhunter@2\r\nmongodb://127.0.0.1:1/delta\r\n")
    form = changed(FORM_2022, storage={"backend": "mongo", "datastore": "adios2", "datadir": "/d"})
    storage = load(tmp_path, **form).storage
    assert storage.uri == "mongodb://kim:hunter%402@127.0.0.1:1/delta"
    assert (storage.datastore, storage.path) == ("files", "/d")
    command = launch.delta("convert-config", "config.json").ends_with(0, "DELTA_MONGO_URI")
    assert "hunter" not in command.out + command.log


@pytest.mark.slow
@settings(max_examples=200)
@given(st.sampled_from([FORM_2020, FORM_2022]), st.data())
def test_any_settings_give_a_config_or_a_refusal(tmp_path, form, data):
    try:
        config = load(tmp_path, **mutate(copy.deepcopy(form), data))
    except InputError:
        return
    assert config.source.kind == "kstar_ecei"


def test_its_plot_step_becomes_frames(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plot = {"time_range": [0.05, 0.0501], "plot_dir": "plots"}
    config = load(tmp_path, **changed(FORM_2022, preprocess__plot=plot, analysis__null={}))
    assert (config.frames.path, config.frames.analysis) == (str(tmp_path / "plots"), "plot")
    signals = [(each.result_name, each.time_s) for each in config.analysis if each.kind == "signal"]
    assert signals == [("plot", (0.05, 0.0501)), ("signal", None)]
