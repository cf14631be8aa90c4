"""Translates the 2022 form's `preprocess`, whose keys are SciPy's and scikit-image's arguments."""

from typing import Any

from delta.config.documents import Document
from delta.config.legacy.common import translate_stft
from delta.config.legacy.keys import Translation
from delta.config.steps import as_numbers
from delta.errors import InputError

# For each filter: the keys that have an effect, and those that have none.
FILTER_KEYS = {
    "bandpass_fir": (["N", "Wn", "btype", "analog", "fs"], ["output"]),
    "bandpass_iir": (["wp", "ws", "gpass", "gstop", "ftype", "analog", "fs"], ["output"]),
    "wavelet": (
        ["wavelet_levels", "wavelet", "method", "mode", "sigma"],
        ["rescale_sigma", "multichannel", "channel_axis", "convert2ycbcr"],
    ),
}


def translate_preprocessing(new: Translation, section: Any) -> None:
    """Add the filters, the STFT and the frames of the section `preprocess` to `new`."""
    steps = new.read_section(section, "preprocess", ["stft", *FILTER_KEYS, "plot"])
    for name, step in steps.items():
        key = f"preprocess.{name}"
        if name == "plot":
            _translate_plot(new, step)
        elif name == "stft":
            translate_stft(new, step, key)
        elif "stft" in new.document:
            raise InputError(f"{key} comes after stft: move it before")
        else:
            if "frames" in new.document:
                new.warnings.append(
                    f"preprocess.plot shows the samples after every step, also {name}"
                )
            old = new.read_section(step, key, *FILTER_KEYS[name])
            new.document.setdefault("preprocess", []).append(_filter_step(name, old))


def _filter_step(name: str, old: Document) -> Document:
    """Return the current form of one filter, with the defaults of the library that it called."""
    if name == "bandpass_fir":  # In spite of its name, it is a Butterworth filter.
        return {"kind": "iir", "options": {"btype": "lowpass"} | as_numbers(old)}
    if name == "bandpass_iir":
        return {"kind": "iir", "options": as_numbers(old)}
    given = {key.removeprefix("wavelet_"): value for key, value in old.items() if value is not None}
    return {"kind": "wavelet", "wavelet": "db1"} | given


def _translate_plot(new: Translation, step: Any) -> None:
    """Add a `signal` analysis and the `frames` that draw it."""
    required = ["time_range", "plot_dir"]
    old = new.read_section(step, "preprocess.plot", required)
    for key in required:
        if key not in old:
            raise InputError(f"preprocess.plot.{key} is missing: add it")
    new.analyses.append({"kind": "signal", "name": "plot", "time_s": old["time_range"]})
    new.document["frames"] = {"analysis": "plot", "path": old["plot_dir"]}
