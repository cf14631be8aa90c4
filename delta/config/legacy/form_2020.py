"""Translates the original Delta's form of 2020, which lists its analyses in `task_list`."""

from typing import Any

from delta.config.documents import Document
from delta.config.legacy import common
from delta.config.legacy.keys import Translation, is_switched_off
from delta.errors import InputError, suggest
from delta.model.names import match_name, normalise_name

TOP_KEYS = ("shotnr", "source", "ECEI_cfg", "ECEI", "fft_params", "task_list", "storage")
ECEI_KEYS = ("TriggerTime", "SampleRate", "TFcurrent", "Mode", "LoFreq", "LensFocus", "LensZoom")


def translate(new: Translation, top: Document, from_hop: Document) -> None:
    """Add the source, the STFT and the analyses to `new`.

    `top` is the config's top level, and `from_hop` what its transport section says of the source.
    """
    key = "ECEI" if "ECEI" in top else "ECEI_cfg"
    ecei = new.read_section(top.get(key, {}), key, [*ECEI_KEYS, "t_norm"])
    source = {"num_chunks" if name == "nstep" else name: from_hop[name] for name in from_hop}
    source |= new.read_section(top.get("source", {}), "source", common.SOURCE_KEYS)
    if "t_norm" in ecei:
        source["t_norm"] = ecei.pop("t_norm")
    common.translate_source(new, top, source, "source")
    if "TFcurrent" in ecei:
        try:
            ecei["TFcurrent"] = float(ecei["TFcurrent"]) / 1e3  # This converts A to kA.
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"{key}.TFcurrent is not a number: give it in A") from None
    if ecei:
        new.document["source"]["attributes"] = ecei
    common.translate_stft(new, top.get("fft_params", {}), "fft_params")
    tasks = top.get("task_list", [])
    if not isinstance(tasks, list):
        raise InputError("task_list is not a list: write [{...}, ...]")
    for i, task in enumerate(tasks):
        _translate_task(new, task, f"task_list[{i}]")


def _translate_task(new: Translation, task: Any, key: str) -> None:
    """Add the analysis of one entry of `task_list`, unless it is switched off."""
    entries = task.items() if isinstance(task, dict) else ()
    name = next((value for typed, value in entries if normalise_name(typed) == "analysis"), "")
    known = [*common.PAIR_KINDS.values(), *common.OTHER_KINDS]
    kind = match_name("null" if name is None else name, known)
    kind = common.PAIR_KINDS.get(normalise_name(kind), kind)
    if kind in known:
        common.translate_analysis(new, common.OTHER_KINDS.get(kind, kind), task, key)
    elif is_switched_off(str(name), known):
        new.ignored.append(key)
    else:
        raise InputError(f"{key}.analysis cannot be {name!r}: {suggest(str(name), known)}")
