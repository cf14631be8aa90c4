"""The original Delta's two config forms, of 2020 and 2022, as today's. See docs/migration.md."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import quote

from delta.config.documents import Document
from delta.config.legacy.preprocessing import STEPS
from delta.errors import InputError, suggest
from delta.model.names import match_name, normalise_name

RECEIVING, SENDING = "transport_rx", "transport_tx"
MONGO_SECRET = "mongo_secret"

MARKS = ("diagnostic", "shotnr", "task_list", "fft_params", "ECEI_cfg", "ECEI", RECEIVING, SENDING)
TOP_2022 = ("diagnostic", "preprocess", "analysis", "storage")
TOP_2020 = ("shotnr", "source", "ECEI_cfg", "ECEI", "fft_params", "task_list", "storage")
SOURCE_KEYS = ("source_file", "chunk_size", "num_chunks", "channel_range", "t_norm")
OPTICS_KEYS = ("TriggerTime", "SampleRate", "TFcurrent", "Mode", "LoFreq", "LensFocus", "LensZoom")

KINDS_2022 = {
    "crosspower": "cross_power",
    "crossphase": "cross_phase",
    "coherence": "coherence",
    "crosscorr": "cross_correlation",
}
OTHER_KINDS = {"null": "signal", "bicoherence": "bicoherence", "skw": "skw"}
ANALYSES_2022 = {
    **{name + end: [kind] for name, kind in KINDS_2022.items() for end in ("", "_cy", "_cu")},
    "spectral_GAP": ["coherence", "cross_phase", "cross_power"],
    **{name: [kind] for name, kind in OTHER_KINDS.items()},
}
TODAYS_HOP_KEYS = (
    *("protocol", "path", "dead_after_s", "redial_s", "secret_file", "archive"),
    *("streams", "window_mb", "compression", "delete_stored"),
)
# Too far from a real name to pass for a slip, and not meant to switch anything off.
MISNOMERS = {"crosscorrelation": "crosscorr", "preprocessing": "preprocess"}
MISNOMERS |= {"ref": "ref_channels", "cmp": "cmp_channels"}
DETRENDS = {"0": "constant", "1": "linear"}


@dataclass(frozen=True)
class Sections:
    """Which of the original's transport sections stand for today's two hops."""

    transport: str = RECEIVING
    relay: str | None = None


@dataclass
class Translation:
    """Its paths are the original's own, and so relative to the working folder."""

    document: Document = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def is_original(document: Document) -> bool:
    return any(match_name(key, MARKS) in MARKS for key in document)


def translate(original: Document, sections: Sections) -> Translation:
    return _Translator(original, sections).translation


def mongo_uri(folders: Iterable[Path]) -> str | None:
    """From the original's file of three lines: user, password and connection string."""
    path = next((f / MONGO_SECRET for f in folders if (f / MONGO_SECRET).exists()), None)
    if path is None:
        return None
    try:
        user, password, uri = (
            line.strip() for line in path.read_text("utf-8-sig").splitlines()[:3]
        )
    except (OSError, ValueError):
        raise InputError(
            f"{path} cannot be used: give it three lines, the user, the password and the "
            "connection string"
        ) from None
    scheme, _, rest = uri.rpartition("://")
    if "@" in rest.partition("/")[0] or not user:
        return f"{scheme or 'mongodb'}://{rest}"
    return f"{scheme or 'mongodb'}://{quote(user, safe='')}:{quote(password, safe='')}@{rest}"


class _Translator:
    def __init__(self, original: Document, sections: Sections) -> None:
        self.translation = Translation()
        self._new = self.translation.document
        is_2022 = any(
            normalise_name(key) in ("diagnostic", "analysis", "preprocess") for key in original
        )
        hops = [
            "transport",
            RECEIVING,
            SENDING,
            *filter(None, (sections.transport, sections.relay)),
        ]
        top = self._sift(original, "", [*(TOP_2022 if is_2022 else TOP_2020), *hops])
        first_hop = self._hops(top, sections)
        self._analyses: list[Document] = []
        if is_2022:
            self._from_2022(top)
        else:
            self._from_2020(top, first_hop)
        if not self._analyses:
            raise InputError("no analysis is switched on: give one its real name again")
        self._new["analysis"] = self._analyses
        self._storage(top.get("storage"))

    def _from_2022(self, top: Document) -> None:
        keys = ["name", "shotnr", "dev", "datasource"]
        about = self._sift(top.get("diagnostic"), "diagnostic", keys)
        if normalise_name(about.get("name", "kstarecei")) != "kstarecei":
            raise InputError(
                f"diagnostic.name {about['name']!r} is not known: write kstarecei, or use "
                'today\'s form with source.kind "array"'
            )
        key = "diagnostic.datasource"
        self._source(
            about, self._sift(about.get("datasource"), key, SOURCE_KEYS, ["datatype"]), key
        )
        if "dev" in about:
            self._new["source"]["attributes"] = {"dev": about["dev"]}
        known = ["stft", *STEPS, "plot"]
        for name, step in self._sift(top.get("preprocess", {}), "preprocess", known).items():
            if name == "plot":
                self._plot(step)
            elif name == "stft":
                self._stft(step, "preprocess.stft")
            elif "stft" in self._new:
                raise InputError(f"preprocess.{name} comes after stft: move it before")
            else:
                if "frames" in self._new:
                    self.translation.warnings.append(
                        f"preprocess.plot shows the samples after every step, also {name}"
                    )
                used, idle, as_todays = STEPS[name]
                old = self._sift(step, f"preprocess.{name}", used, idle)
                self._new.setdefault("preprocess", []).append(as_todays(old))
        for name, entry in self._sift(top.get("analysis", {}), "analysis", ANALYSES_2022).items():
            if name.endswith(("_cu", "_GAP")):
                self._new["device"] = "gpu"
            for kind in ANALYSES_2022[name]:
                self._analysis(kind, entry, f"analysis.{name}")

    def _from_2020(self, top: Document, hop: Document) -> None:
        key = "ECEI" if "ECEI" in top else "ECEI_cfg"
        ecei = self._sift(top.get(key, {}), key, [*OPTICS_KEYS, "t_norm"])
        source = {"num_chunks" if name == "nstep" else name: hop[name] for name in hop}
        source |= self._sift(top.get("source", {}), "source", SOURCE_KEYS)
        self._source(top, source | {n: ecei.pop(n) for n in ["t_norm"] if n in ecei}, "source")
        if "TFcurrent" in ecei:
            try:
                ecei["TFcurrent"] = float(ecei["TFcurrent"]) / 1e3
            except (TypeError, ValueError, OverflowError):
                raise InputError(f"{key}.TFcurrent is not a number: give it in A") from None
        if ecei:
            self._new["source"]["attributes"] = ecei
        self._stft(top.get("fft_params", {}), "fft_params")
        if not isinstance(tasks := top.get("task_list", []), list):
            raise InputError("task_list is not a list: write [{...}, ...]")
        for i, task in enumerate(tasks):
            given = task.items() if isinstance(task, dict) else ()
            name = next((value for name, value in given if normalise_name(name) == "analysis"), "")
            known = [*KINDS_2022.values(), *OTHER_KINDS]
            kind = match_name("null" if name is None else name, known)
            kind = KINDS_2022.get(normalise_name(kind), kind)
            if kind not in known and _is_renamed(str(name), known):
                self.translation.ignored.append(f"task_list[{i}]")
                continue
            if kind not in known:
                raise InputError(
                    f"task_list[{i}].analysis cannot be {name!r}: {suggest(str(name), known)}"
                )
            self._analysis(OTHER_KINDS.get(kind, kind), task, f"task_list[{i}]")

    def _source(self, about: Document, old: Document, key: str) -> None:
        if "shotnr" in about:
            self._new["shot"] = about["shotnr"]
        if "source_file" not in old:
            raise InputError(f"{key}.source_file is missing: add it")
        names = {
            "source_file": "path",
            "chunk_size": "chunk_size",
            "num_chunks": "max_chunks",
            "t_norm": "offset_window_s",
        }
        source = self._new["source"] = {"kind": "kstar_ecei"}
        source |= {new: old[name] for name, new in names.items() if name in old}
        if "channel_range" in old:
            source["channels"] = _channels(old["channel_range"])

    def _plot(self, step: Any) -> None:
        old = self._sift(step, "preprocess.plot", ["time_range", "plot_dir"])
        for key in {"time_range", "plot_dir"} - set(old):
            raise InputError(f"preprocess.plot.{key} is missing: add it")
        self._analyses.append({"kind": "signal", "name": "plot", "time_s": old["time_range"]})
        self._new["frames"] = {"analysis": "plot", "path": old["plot_dir"]}

    def _stft(self, section: Any, key: str) -> None:
        old = self._sift(
            section, key, ["nfft", "window", "overlap", "detrend", "fs"], ["noverlap", "full"]
        )
        if "fs" in old:
            self._new["source"]["fs"] = old.pop("fs")
        if "detrend" in old:
            old["detrend"] = DETRENDS.get(str(old["detrend"]).removesuffix(".0"), old["detrend"])
        if normalise_name(old.get("window")) == "kaiser":
            old["window"] = ["kaiser", 30]
        self._new["stft"] = old

    def _analysis(self, kind: str, entry: Any, key: str) -> None:
        idle = ["channel_chunk_size", "task_description", "description", "analysis"]
        old = self._sift(entry, key, ["ref_channels", "cmp_channels"], idle)
        analysis: Document = {"kind": kind}
        if n_earlier := sum(
            each["kind"] == kind and "time_s" not in each for each in self._analyses
        ):
            analysis["name"] = f"{kind}_{n_earlier + 1}"
        ends = {name[:3]: _channels(old[name]) for name in old}
        if kind == "signal":  # the original stored every channel
            ends = {}
        self._analyses.append(analysis | ends)

    def _hops(self, top: Document, sections: Sections) -> Document:
        """Returns what the 2020 form's first hop says of the source."""
        of_source = ["chunk_size", "nstep", "channel_range"]
        found = []
        for key, name in (("transport", sections.transport), ("relay", sections.relay)):
            if name is None:
                continue
            if name not in top and name in (RECEIVING, SENDING) and not sections.relay:
                name = next((n for n in ("transport", RECEIVING, SENDING) if n in top), name)
            if name not in top:
                raise InputError(
                    f"it has no section {name}: add it, or give the role another's name"
                )
            old = self._sift(
                top[name], name, ["engine", "params", "datapath", *of_source, *TODAYS_HOP_KEYS]
            )
            self._new[key] = self._hop(old, name) | {k: old[k] for k in TODAYS_HOP_KEYS if k in old}
            found.append({name: old[name] for name in of_source if name in old})
        return found[0]

    def _hop(self, old: Document, key: str) -> Document:
        hop = {"engine": old["engine"]} if "engine" in old else {}
        idle = ["Timeout", "OpenTimeoutSecs", "TransportMode", "DataTransport"]
        params = self._sift(old.get("params", {}), f"{key}.params", ["IPAddress", "Port"], idle)
        if normalise_name(hop.get("engine", "DataMan")) not in ("dataman", "sst"):
            return hop | {"path": old.get("datapath", ".")}
        if not _is_loopback(address := params.get("IPAddress", "127.0.0.1")):
            self.translation.warnings.append(
                f"{key} is at {address}, and this form has no secret: anyone who reaches it can "
                "take the stream, unless DELTA_SECRET is set at both ends"
            )
            hop["insecure"] = True
        return hop | {"params": params}

    def _storage(self, section: Any) -> None:
        if section is None:
            return
        old = self._sift(section, "storage", ["backend", "basedir", "datastore", "datadir"])
        backend = normalise_name(old.get("backend") or "null")
        datastore = normalise_name(old.get("datastore", "gridfs"))
        if "backend" not in old or backend not in ("numpy", "mongo", "null"):
            raise InputError("storage.backend is missing or not known: use numpy, mongo or null")
        storage = self._new["storage"] = {"backend": "local" if backend == "numpy" else backend}
        if backend == "numpy":
            storage["path"] = old.get("basedir", ".")
        elif backend == "mongo" and datastore != "gridfs":
            if datastore not in ("numpy", "adios2"):
                remedy = suggest(datastore, ["gridfs", "numpy", "adios2"])
                raise InputError(f"storage.datastore cannot be {datastore!r}: {remedy}")
            if "datadir" not in old:
                raise InputError("storage.datadir is missing: add the arrays' folder")
            storage |= {"datastore": "files", "path": old["datadir"]}

    def _sift(
        self, given: Any, key: str, used: Iterable[str], idle: Iterable[str] = ()
    ) -> Document:
        """The entries that count. Any other was renamed to switch it off, or else is a slip."""
        if not isinstance(given, dict):
            raise InputError(f"{key} is missing or not a section: write it as {{...}}")
        known, prefix, kept = [*used, *idle], f"{key}." if key else "", {}
        for typed, value in ((str(typed).strip(), value) for typed, value in given.items()):
            # A mark before or after the name switches it off.
            name = (
                match_name(typed, known)
                if re.fullmatch(r"[^\W_](.*[^\W_])?", str(typed))
                else typed
            )
            if name in kept:
                raise InputError(f"{prefix}{name} appears twice, also as {typed!r}: remove one")
            if name in known:
                kept[name] = value
            elif meant := _near_miss(str(name), known):
                raise InputError(
                    f"{prefix}{name} is not a known key: did you mean {meant!r}? "
                    f"To switch that off, write no_{meant}"
                )
            else:
                self.translation.ignored.append(f"{prefix}{name}")
        return {name: value for name, value in kept.items() if name not in idle}


def _near_miss(typed: str, known: list[str]) -> str | None:
    """Within a letter or two, and not renamed."""

    def slips(name: str) -> int:
        a, b = normalise_name(typed), normalise_name(name)
        same = sum(block.size for block in SequenceMatcher(None, a, b).get_matching_blocks())
        return max(len(a), len(b)) - same

    if (meant := MISNOMERS.get(normalise_name(typed))) in known:
        return meant
    if len(typed) > 100 or _is_renamed(typed, known):
        return None
    nearest = min(known, key=slips)
    return nearest if slips(nearest) <= (2 if len(nearest) > 6 else 1) else None


def _is_renamed(typed: str, known: list[str]) -> bool:
    """A real name with a word or a mark joined on. Two letters at its end may be meant for _cy."""
    names = "|".join(map(re.escape, known))
    pattern = rf"(.*[\W_]|no)({names})|({names})[\W_](?![a-z]{{2}}$|c[yu].$).*"
    return bool(re.fullmatch(pattern, typed, re.IGNORECASE | re.DOTALL))


def _channels(value: Any) -> Any:
    """The 2022 form writes a range as [v1, h1, v2, h2]."""
    if isinstance(value, list) and len(value) == 4:
        with suppress(ValueError):
            numbers = [float(str(each)) for each in value]
            if all(n.is_integer() and 0 <= n < 100 for n in numbers):
                return "{:02.0f}{:02.0f}-{:02.0f}{:02.0f}".format(*numbers)
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _is_loopback(address: Any) -> bool:
    try:
        return ip_address(str(address).strip()).is_loopback
    except ValueError:
        return normalise_name(address) == "localhost"
