"""Record samples of everything that a release stores, and its public surface.

Run it from the repository's root, with a built checkout of the release first on the path:

    PYTHONPATH=RELEASE:$PWD python -P -m tests.formats.record tests/formats/format_2

Never record over an existing folder: its files stand for those that users already have.
"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import h5py
import msgspec
import numpy as np

import delta
from tests.formats import samples, surface
from tests.formats.internals import ControlMessage, decode_step, encode_step
from tests.formats.samples import CHUNK_SIZE, FS, PLACEHOLDER, settings
from tests.support.mongod import small_server
from tests.support.processes import Launcher, hop

COMMON = {"shot": samples.SHOT, "stft": {"nfft": samples.NFFT}}
ARRAY = {"kind": "array", "path": samples.ARRAY_FILE, "chunk_size": CHUNK_SIZE}
SPECTRA = [{"kind": "cross_spectrum"}, {"kind": "coherence"}]
CONFIGS = {
    "ecei": {
        "source": {
            "kind": "kstar_ecei",
            "path": samples.ECEI_FILE,
            "chunk_size": CHUNK_SIZE,
            "offset_window_s": [-0.005, -0.001],
            "bad_channels": ["1403"],
        },
        "transport": {"engine": "HDF5", "path": "streams/HDF5"},
        "analysis": [
            *SPECTRA,
            {"kind": "cross_correlation", "pairs": "vertical", "max_lag_s": 1e-4},
            {"kind": "bicoherence", "ref": "1204", "pairs": "self", "when": {"time_s": [6e-3, 1]}},
            {"kind": "skw", "wavenumbers": 9},
            {"kind": "skewness"},
            {"kind": "signal", "channels": "1203-1204", "time_s": [0, 0.0102]},
        ],
    },
    "interrupted": {
        "source": ARRAY,
        "transport": {"engine": "HDF5", "path": "streams/interrupted", "compression": "zstd"},
        "precision": "double",
        "analysis": [*SPECTRA, {"kind": "own:peak"}],
    },
    "gridfs": {
        "source": ARRAY,
        "transport": {"engine": "HDF5", "path": "streams/gridfs"},
        "analysis": SPECTRA,
        "storage": {"backend": "mongo", "datastore": "gridfs"},
    },
    "files": {
        "source": ARRAY,
        "transport": {"engine": "HDF5", "path": "streams/files", "delete_stored": True},
        "analysis": SPECTRA,
        "storage": {"backend": "mongo", "datastore": "files", "path": "mongo/arrays"},
    },
    "joined": {
        "source": ARRAY,
        "senders": {"x": {"source": {"channels": "a,b"}}, "y": {"source": {"channels": "c"}}},
        "transport": {"engine": "HDF5", "path": "scratch"},
        "preprocess": [{"kind": "lowpass", "cutoff_hz": 1e4}],
        "analysis": [{"kind": "signal"}],
    },
    "live": {"source": {"kind": "live", "chunk_size": CHUNK_SIZE}, "analysis": SPECTRA},
}

# Each kind of control message. The release fills in the other fields, and encodes them.
CONTROL_MESSAGES = [
    {"type": "hello", "version": 1},
    {"type": "hello", "version": 1, "key": "cHVibGlj"},
    {"type": "challenge", "key": None},
    {"type": "challenge", "key": "cHVibGlj"},
    {"type": "proof", "proof": "cHJvb2Y="},
    {"type": "request", "shot": None, "window": 8, "receiver": "0123456789", "window_bytes": 0.0},
    {"type": "request", "shot": 1, "window": 8, "receiver": "01", "engine": "SST"}
    | {"window_bytes": 1e9, "tcp_window_bytes": 6291456},
    {"type": "offer", "shot": 22289, "engine": "DataMan", "is_busy": True},
    {"type": "streams", "count": 4, "chunk_bytes": 3840000},
    {"type": "contact", "text": "#ADIOS2-SST v0"},
    {"type": "sent", "checksum": "0123456789abcdef"},
    {"type": "resume", "have": [[0, 3], [7, 7]], "in_hand": [[4, 5]], "waiting": 14},
    {"type": "ack", "index": 5},
    {"type": "done", "have": [[0, 9]]},
    {"type": "done", "have": [[0, 9]], "failure": "chunk 3 failed"},
    *({"type": name, "at": 12.5} for name in ("beat", "echo")),
    *({"type": name} for name in ("inquiry", "welcome", "tuned", "taken", "bye")),
    *(
        {"type": "abort", "reason": "why", "kind": kind}
        for kind in ("away", "gone", "refused", "busy", "again")
    ),
]
# The steps that no recorded stream has.
OTHER_STEPS = [
    {"type": "end", "n_chunks": 4, "n_samples": 1000, "reason": "the producer failed"}
    | {"gaps": [{"chunks": [[1, 2]], "reason": "the buffer was full"}]},
]


def write_sources(folder):
    """Write a KSTAR file and an array. They are kept, so no test needs these random numbers."""
    (folder / "sources").mkdir()
    rng = np.random.default_rng(1)

    def waves(n_channels, n_samples):
        phases = 2 * np.pi * 6250 * np.arange(n_samples) / FS - 0.3 * np.arange(n_channels)[:, None]
        return 100 * np.sin(phases) + 40 * rng.standard_normal((n_channels, n_samples))

    # Chunk 0 comes before the plasma, chunk 3 is too short, and the last channel is dead.
    n_samples, start_s = 3 * CHUNK_SIZE + 20, -CHUNK_SIZE / FS
    counts = rng.normal(1000, 20, (6, n_samples))
    counts[:-1, CHUNK_SIZE:] += 9000 + waves(5, n_samples - CHUNK_SIZE)
    with h5py.File(folder / samples.ECEI_FILE, "w") as file:
        group = file.create_group("ECEI")
        group.attrs.update(ShotNum=samples.SHOT, SampleRate=[FS / 1e3, 0], Mode="X")
        group.attrs.update(TFcurrent=18.0, LoFreq=94.0, LensFocus=500.0, LensZoom=200.0)
        group.attrs.update(TriggerTime=[start_s, start_s + n_samples / FS])
        for name, row in zip(samples.ECEI_CHANNELS, counts, strict=True):
            group[f"ECEI_GT{name}/Voltage"] = row.astype("<i2")
    data = waves(3, 4 * CHUNK_SIZE).round().astype("<f4")  # Whole numbers can be compressed.
    np.savez(folder / samples.ARRAY_FILE, data=data, fs=FS, names=samples.ARRAY_CHANNELS)


def record_complete_runs(launch):
    """Record a stream of each file engine, the runs `ecei` and `joined`, and an archive."""
    launch.role("generator", "ecei.json").ends_with(0)
    for engine, codec in [("BP4", "none"), ("BP5", "lz4")]:
        transport = {"engine": engine, "path": f"streams/{engine}", "compression": codec}
        launch.role("generator", "ecei.json", *settings(transport=transport)).ends_with(0)
    archive = settings(transport__archive="archive.h5")
    launch.role("processor", "ecei.json", "--run-id", "ecei", *archive).ends_with(0)
    launch.run("joined.json", "--run-id", "joined").ends_with(0)


def record_interrupted_run(launch, name):
    """Record a run whose generator died after two of its four chunks, and the stream it left."""
    stream = launch.folder / "streams" / name
    launch.role("generator", f"{name}.json", *settings(transport__delete_stored=False)).ends_with(0)
    for step in ("chunk-000002.h5", "chunk-000003.h5", "end.h5"):
        next(stream.glob(f"*/{step}")).unlink()
    impatient = settings(transport__dead_after_s=1, transport__redial_s=0)
    launch.role("processor", f"{name}.json", "--run-id", name, *impatient).ends_with(1)


def record_spools(launch):
    """Record what a middleman and a live producer leave when no processor comes."""
    hops = settings(transport=hop(compression="zstd"), relay=hop())
    middleman = launch.role("middleman", "ecei.json", *hops)
    launch.role("generator", "ecei.json", *hops).ends_with(0)
    middleman.signal(signal.SIGTERM)
    middleman.ends_with(1)

    config = COMMON | CONFIGS["live"] | {"transport": hop()}
    path = launch.config("producer.json", **config)
    with delta.open_stream(path, FS, samples.ARRAY_CHANNELS, linger_s=0) as stream:
        stream.write(np.load(launch.folder / samples.ARRAY_FILE)["data"])
    path.unlink()


def record_messages(folder):
    """Record the bytes of each kind of message, one message on a line."""
    (folder / "wire").mkdir()
    control = [msgspec.json.decode(json.dumps(m), type=ControlMessage) for m in CONTROL_MESSAGES]
    steps = [encode_step(decode_step(json.dumps(step).encode())) for step in OTHER_STEPS]
    for path in sorted(folder.glob("streams/[Hi]*/*/*.h5")):
        with h5py.File(path) as file:
            steps.append(bytes(file["message"][()]))
    steps += [path.read_bytes() for path in sorted(folder.glob("spool/*/*.json"))]
    for name, lines in [("control", map(msgspec.json.encode, control)), ("steps", steps)]:
        (folder / f"wire/{name}.jsonl").write_bytes(b"\n".join(dict.fromkeys(lines)) + b"\n")


def publish(folder, out):
    """Copy the samples, without the commands' logs and without the names of this machine."""
    assert len(str(folder)) == len(PLACEHOLDER)
    litter = shutil.ignore_patterns("*.out", "*.err", "own.py", "__pycache__", "scratch")
    shutil.copytree(folder, out, ignore=litter)
    for path in filter(Path.is_file, out.rglob("*")):
        path.write_bytes(samples.anonymous(path.read_bytes(), folder))


def record(launch, mongo_server):
    """Record everything that is stored into the launcher's folder."""
    folder = launch.folder
    write_sources(folder)
    samples.write_own_analysis(folder, is_broken=True)
    for name, config in CONFIGS.items():
        (folder / f"{name}.json").write_text(json.dumps(COMMON | config, indent=1) + "\n")
    record_complete_runs(launch)
    record_interrupted_run(launch, "interrupted")
    (folder / "mongo").mkdir()
    for datastore in ("gridfs", "files"):
        uri = launch.environment["DELTA_MONGO_URI"] = mongo_server.uri(datastore)
        record_interrupted_run(launch, datastore)
        (folder / f"mongo/{datastore}.json").write_text(samples.dump_database(uri, folder) + "\n")
    record_spools(launch)
    record_messages(folder)


def main(out):
    """Record the samples into the new folder `out`, and then the surface beside them."""
    print("recording", Path(delta.__file__).parent)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        tempfile.TemporaryDirectory() as database,
        small_server(Path(database)) as mongo_server,
    ):
        launch = Launcher(Path(folder))
        try:
            record(launch, mongo_server)
        finally:
            launch.end_all()
        publish(Path(folder), out)

    found = {}
    for describe in surface.PARTS.values():
        with tempfile.TemporaryDirectory() as folder:
            launch = Launcher(samples.copy_samples(out, Path(folder)))
            try:
                found |= describe(launch)
            finally:
                launch.end_all()
    surface.write(found, out / "surface.json")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
