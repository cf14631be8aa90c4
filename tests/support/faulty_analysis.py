"""A plug-in that crashes, hangs or fails on chosen chunks, for as long as a file says so."""

import ctypes
import json
import os
import signal
import time
from pathlib import Path

import delta


def _spin():
    while True:
        pass


def _raise(error):
    raise error


FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(0),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "freeze": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "sleep": lambda: time.sleep(1e6),
    "spin": _spin,
    "hold the GIL": lambda: ctypes.PyDLL(None).system(
        b"while kill -0 $PPID; do sleep 1; done 2>&-"
    ),
    "import": lambda: __import__("a_library_that_is_missing"),
    "load": lambda: ctypes.CDLL("libmissing.so"),
    "full disk": lambda: Path("/dev/full").write_text("x"),
    "memory": lambda: bytearray(2**60),
    "gpu": lambda: _raise(RuntimeError("CUDA error: an illegal memory access")),
    "bug": lambda: 1 / 0,
    "no file": lambda: Path("no-such-calibration").read_text(),
}


@delta.output(over="channel", unit="{}")
def mean(chunk, folder):
    """Return each channel's mean. Chunks must have 1000 samples, from time 0 on."""
    index = round(chunk.time[0] * chunk.fs / 1000)
    fault, chunks = json.loads(Path(folder, "fault.json").read_text())
    if index in chunks:
        with Path(folder, "struck").open("a") as struck:
            print(index, file=struck)
        FAULTS[fault]()
    return chunk.signal.mean(axis=1)


class Fault:
    """A test's control over the plug-in. `settings` are the config keys that put it into a run."""

    def __init__(self, folder):
        self._folder = folder
        analysis = {"kind": "faulty_analysis:mean", "options": {"folder": str(folder)}}
        self.settings = {
            "analysis": ["coherence", "cross_phase", analysis | {"name": "mean"}],
            "import_path": str(Path(__file__).parent),
        }
        self.mend()

    def set(self, fault, chunks=(3,)):
        (self._folder / "fault.json").write_text(json.dumps([fault, list(chunks)]))
        (self._folder / "struck").write_text("")

    def mend(self):
        self.set(None, ())

    @property
    def struck(self):
        """The chunk of each call that has met the fault."""
        return list(map(int, (self._folder / "struck").read_text().split()))
