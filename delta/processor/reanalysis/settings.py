"""Completes the config of `reanalyze` from the stored run, and refuses what cannot apply to it."""

import logging
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from delta.config.documents import Document
from delta.config.hop_settings import HopSettings
from delta.config.loading import config_from
from delta.config.settings import Config
from delta.config.source_settings import SourceSettings, with_later_keys
from delta.errors import InputError
from delta.processor.run_record import without_folder
from delta.registry.sources import PLUGIN_SOURCE, SOURCE_KINDS
from delta.storage import Store
from delta.storage.record import Record

log = logging.getLogger(__name__)

# These keys of `source` say how the recording was read, which cannot be done again.
RECORDING_KEYS = (
    *("kind", "fs", "dataset", "axes", "offset_window_s", "attributes", "options"),
    *("time", "time_unit", "length_unit", "diagnostic", "device", "tree", "nodes"),
)
# A config that does not name its source takes these keys from the stored run too.
INHERITED_KEYS = ("chunk_size", "bad_channels", "mask_bad", "normalise", "reference_window_s")
# This takes the place of the kind "live", which allows no choice of channels or times.
STORED_LIVE_KIND = "stored"


def config_for(origin: Record, store: Store, document: Document, folder: Path) -> Config:
    """Return the config with which to analyse the run `origin` of a store again.

    `document` is the user's config, and its relative paths start at `folder`.
    """
    document = dict(document)
    if document.get("shot") is None:
        document["shot"] = origin.header.shot
    storage = document.get("storage", {})
    if isinstance(storage, dict) and not any(map(storage.get, ("backend", "path", "uri"))):
        document["storage"] = _same_store(origin, store) | storage
    if document.get("senders"):
        document["source"] = _joined_source(origin, config_from(document, folder, may_be_live=True))
        document |= {"senders": {}, "sender": None}
    given = document.get("source") or {}
    if isinstance(given, dict):
        document["source"] = _complete_source(origin, given)

    config = config_from(document, folder)
    if origin.header.shot not in (None, config.shot):
        raise InputError(
            f"shot is {config.shot}, and run {origin.run_id} is of shot {origin.header.shot}: "
            f"remove it, or give --shot {origin.header.shot}"
        )
    _require_same_recording(origin, config.source)
    return replace(config, transport=HopSettings(), relay=None)


def _same_store(origin: Record, store: Store) -> Document:
    """Return the section `storage` that names the store which holds the run."""
    settings = origin.settings.storage
    if not settings.spec.uses_uri:
        return {"backend": settings.backend, "path": store.location}
    keys = {key: getattr(settings, key) for key in ("backend", "datastore", "path")}
    return keys | {"uri": store.location}


def _complete_source(origin: Record, given: Document) -> Document:
    """Return the section `source`, with the stored run's values for the keys that it leaves out.

    A section with a kind or a path is that of a whole shot, so its defaults are the usual ones.
    """
    recorded = with_later_keys(origin.config["source"])
    source = {key: recorded[key] for key in ("path", "server", *RECORDING_KEYS)}
    if not ("kind" in given or "path" in given):
        source |= {key: recorded[key] for key in INHERITED_KEYS}
        if given.get("normalise", "window") != "window":
            del source["reference_window_s"]
        if "reference_window_s" in given:
            del source["normalise"]
    source |= given
    is_live = SOURCE_KINDS.get(str(source["kind"]), PLUGIN_SOURCE).source_class is None
    if is_live:
        source["kind"] = STORED_LIVE_KIND
    return source


def _joined_source(origin: Record, config: Config) -> Document:
    """Return the one `source` that stands for a config's senders, which must be the run's."""
    parts = origin.header.parts
    if list(config.senders) != list(parts):
        theirs = f"the senders {list(parts)}" if parts else "a single sender"
        raise InputError(
            f"senders lists {list(config.senders)}, and run {origin.run_id} has {theirs}: "
            "remove senders"
        )
    for name, sender in config.senders.items():
        ours = with_later_keys(sender.source.as_streamed())
        recorded = with_later_keys(parts[name].settings)
        common = config.source.as_streamed()
        for key in (*RECORDING_KEYS, "channels", "positions", "time_s", "max_chunks"):
            is_for_all = key in ("time_s", "max_chunks")
            expected = common[key] if is_for_all else recorded.get(key, ours[key])
            if without_folder(ours[key]) != without_folder(expected):
                raise InputError(
                    f"senders.{name}.source.{key} cannot change for one sender of a stored run: "
                    "remove senders, and set source for all"
                )
    source: Document = msgspec.to_builtins(config.source)
    return source | {"channels": None, "positions": None}


def _require_same_recording(origin: Record, source: SourceSettings) -> None:
    """Refuse a setting that would have read the recording in another way than the run did."""
    header = origin.header
    ours = _with_live_kind(with_later_keys(source.as_streamed()))
    recorded = _with_live_kind(with_later_keys(origin.config["source"]))
    found_in_file = {
        "fs": header.timebase.fs,
        "offset_window_s": header.calibration and list(header.calibration.offset_window_s),
    }
    for key in RECORDING_KEYS:
        theirs = found_in_file.get(key, recorded[key])
        if ours[key] != recorded[key] and not (
            key in found_in_file and _is_near(ours[key], theirs)
        ):
            raise InputError(
                f"source.{key} is {_as_json(ours[key])}, and the samples of run {origin.run_id} "
                f"were read with {_as_json(theirs)}: remove it, or stream the shot again"
            )
    if without_folder(source.path) != without_folder(recorded["path"]):
        log.warning(
            "source.path is not read: the samples are those of run %s, from %s",
            origin.run_id,
            header.source,
        )


def _is_near(ours: Any, theirs: Any) -> bool:
    """Return whether two numbers, or two windows, differ only by rounding."""
    if ours is None or theirs is None:
        return ours is theirs
    return np.allclose(ours, theirs, rtol=1e-9, atol=1e-9)


def _with_live_kind(source: Document) -> Document:
    return source | {"kind": "live"} if source["kind"] == STORED_LIVE_KIND else source


def _as_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
