"""Translates what both forms of the original Delta share: the source, the STFT and an analysis."""

from contextlib import suppress
from typing import Any

from delta.config.documents import Document
from delta.config.legacy.keys import Translation
from delta.errors import InputError
from delta.model.names import normalise_name

# Each of these three tables maps the original's word to the current one.
PAIR_KINDS = {
    "crosspower": "cross_power",
    "crossphase": "cross_phase",
    "coherence": "coherence",
    "crosscorr": "cross_correlation",
}
OTHER_KINDS = {"null": "signal", "bicoherence": "bicoherence", "skw": "skw"}
SOURCE_KEYS = {
    "source_file": "path",
    "chunk_size": "chunk_size",
    "num_chunks": "max_chunks",
    "t_norm": "offset_window_s",
    "channel_range": "channels",
}
DETREND_BY_NUMBER = {"0": "constant", "1": "linear"}


def translate_source(new: Translation, parent: Document, old: Document, key: str) -> None:
    """Add `source` to `new` from the section `old`, and `shot` from the section that holds it."""
    if "shotnr" in parent:
        new.document["shot"] = parent["shotnr"]
    if "source_file" not in old:
        raise InputError(f"{key}.source_file is missing: add it")
    source = {current: old[name] for name, current in SOURCE_KEYS.items() if name in old}
    if "channels" in source:
        source["channels"] = _channel_selection(source["channels"])
    new.document["source"] = {"kind": "kstar_ecei"} | source


def translate_stft(new: Translation, section: Any, key: str) -> None:
    """Add `stft` to `new`. The sampling rate moves to `source`, which must be there already."""
    used = ["nfft", "window", "overlap", "detrend", "fs"]
    old = new.read_section(section, key, used, ["noverlap", "full"])
    if "fs" in old:
        new.document["source"]["fs"] = old.pop("fs")
    if "detrend" in old:
        number = str(old["detrend"]).removesuffix(".0")
        old["detrend"] = DETREND_BY_NUMBER.get(number, old["detrend"])
    if normalise_name(old.get("window")) == "kaiser":
        old["window"] = ["kaiser", 30]
    new.document["stft"] = old


def translate_analysis(new: Translation, kind: str, section: Any, key: str) -> None:
    """Add an analysis to `new`. The second and later ones of a kind get a numbered name."""
    unused = ["channel_chunk_size", "task_description", "description", "analysis"]
    old = new.read_section(section, key, ["ref_channels", "cmp_channels"], unused)
    analysis: Document = {"kind": kind}
    # Only the `plot` step has a time window, and it has a name of its own.
    n_earlier = sum(other["kind"] == kind and "time_s" not in other for other in new.analyses)
    if n_earlier:
        analysis["name"] = f"{kind}_{n_earlier + 1}"
    if kind != "signal":  # For this kind, the original stored every channel.
        for name, channels in old.items():
            analysis[name.removesuffix("_channels")] = _channel_selection(channels)
    new.analyses.append(analysis)


def _channel_selection(value: Any) -> Any:
    """Return channels in the current notation. The 2022 form writes a range as [v1, h1, v2, h2]."""
    if isinstance(value, list) and len(value) == 4:
        with suppress(ValueError):
            numbers = [float(str(item)) for item in value]
            if all(number.is_integer() and 0 <= number < 100 for number in numbers):
                return "{:02.0f}{:02.0f}-{:02.0f}{:02.0f}".format(*numbers)
    return value[0] if isinstance(value, list) and len(value) == 1 else value
