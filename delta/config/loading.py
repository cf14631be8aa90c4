"""From a config file and the command line to a Config with absolute paths."""

import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from delta.config import senders
from delta.config.documents import Document, apply_override, read_document, require_modest
from delta.config.hops import hops
from delta.config.legacy import translation as original
from delta.config.paths import with_absolute_paths
from delta.config.settings import Config
from delta.config.spelling import tidy
from delta.config.validation import convert, type_info
from delta.errors import InputError
from delta.model.names import match_name, normalise_name
from delta.registry.analyses import ANALYSIS_KINDS, PAPER_ANALYSES
from delta.registry.sources import SOURCE_KINDS
from delta.runtime.status_channel import is_supervised

log = logging.getLogger(__name__)


# ADIOS2 parameters on which losing nothing depends.
MANAGED_PARAMS = ("Timeout", "OpenTimeoutSecs", "TransportMode")


@dataclass(frozen=True)
class ConfigFile:
    """A config as the command line gives it."""

    path: Path
    overrides: Sequence[str] = ()
    shot: int | None = None
    sections: original.Sections | None = None  # of the original Delta's forms
    content: Document | None = None  # in place of what the file has now

    def load(self, *, may_be_live: bool = False) -> Config:
        """A config that `may_be_live` needs no source."""
        with self._named_in_errors():
            document, folder = self._document(), self.path.absolute().parent
            if original.is_original(document):
                document, folder = self._as_todays(), Path.cwd()
            document = _tidy(document)
            document.setdefault("analysis", [{"kind": kind} for kind in PAPER_ANALYSES])
            for override in self.overrides:
                apply_override(document, override)
            if self.shot is not None:
                document["shot"] = self.shot
            return config_from(document, folder, may_be_live=may_be_live)

    def is_original(self) -> bool:
        with self._named_in_errors():
            return original.is_original(self._document())

    def translation(self) -> original.Translation:
        translation = original.translate(self._document(), self.sections or original.Sections())
        source = translation.document["source"]
        beside = self.path.parent / str(source["path"])
        if not os.path.exists(str(source["path"])) and os.path.exists(beside):  # noqa: PTH110  (never raises)
            source["path"] = str(beside)
        return translation

    def arguments(self) -> list[str]:
        """What gives another command the same config."""
        shot = [] if self.shot is None else [f"--shot={self.shot}"]
        return [f"--config={self.path}", *shot, *(f"--set={each}" for each in self.overrides)]

    def frozen(self) -> "ConfigFile":
        """One that later edits do not reach."""
        with self._named_in_errors():
            return dataclasses.replace(self, content=read_document(self.path))

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _document(self) -> Document:
        return read_document(self.path) if self.content is None else deepcopy(self.content)

    def _as_todays(self) -> Document:
        translation = self.translation()
        storage = translation.document.get("storage", {})
        if storage.get("backend") == "mongo":
            storage["uri"] = original.mongo_uri([Path.cwd(), self.path.parent])
        if not is_supervised():
            log.info(
                "%s is in the original Delta's form. Its coherence, cross-phase, cross-power and "
                "cross-correlation are corrected here, and differ: see docs/migration.md",
                self.path,
            )
            if translation.ignored:
                log.info("switched off or unknown, and ignored: %s", ", ".join(translation.ignored))
            for warning in translation.warnings:
                log.warning("%s", warning)
        return translation.document


def config_from(document: Document, folder: Path, *, may_be_live: bool = False) -> Config:
    """Paths are relative to `folder`."""
    require_modest(document)
    document = _tidy(document)
    senders.spell_out(document)
    named = document.get("senders")
    for owner in (document, *(named.values() if isinstance(named, dict) else ())):
        source = owner.setdefault("source", {}) if may_be_live and isinstance(owner, dict) else None
        if isinstance(source, dict) and "path" not in source:
            source.setdefault("kind", "live")
    storage = document.get("storage")
    if isinstance(storage, dict) and storage.get("uri") and "backend" not in storage:
        raise InputError('storage.uri is given without a backend: add "backend": "mongo"')
    config = with_absolute_paths(_convert(document), folder)
    _require_separate_hops(config)
    return config if config.sender is None else senders.config_for_sender(config, config.sender)


def _convert(document: Document) -> Config:
    try:
        return convert(document, Config)
    except InputError as error:
        if not str(error).startswith("senders[...]"):
            raise
        for name, own in document["senders"].items():  # msgspec does not say which
            try:
                convert(document | {"senders": {name: own}}, Config)
            except InputError as named:
                raise InputError(str(named).replace("[...]", f".{name}", 1)) from None
        raise


def _tidy(typed: Document) -> Document:
    """What the types alone cannot say."""
    given = {key: value for key, value in typed.items() if key != "$schema"}
    for key, value in given.items():
        if normalise_name(key) == "senders":
            given[key] = senders.by_name(value)
        if (
            normalise_name(key) in ("analysis", "preprocess")
            and value
            and isinstance(value, str | dict | list)
        ):
            listed = value if isinstance(value, list) else [value]
            given[key] = [{"kind": each} if isinstance(each, str) else each for each in listed]
    document: Document = tidy(given, type_info(Config))
    analyses, named = document.get("analysis"), document.get("senders")
    owners = [document, *(named.values() if isinstance(named, dict) else ())]
    owners = [owner for owner in owners if isinstance(owner, dict)]
    for section, kinds in [
        *((owner.get("source"), SOURCE_KINDS) for owner in owners),
        *((each, ANALYSIS_KINDS) for each in (analyses if isinstance(analyses, list) else ())),
    ]:
        if isinstance(section, dict) and "kind" in section:
            section["kind"] = match_name(section["kind"], kinds)
    if isinstance(stft := document.get("stft"), dict) and isinstance(stft.get("window"), str):
        stft["window"] = stft["window"].strip().lower()
    for owner, key in product(owners, ("transport", "relay")):
        hop = owner.get(key)
        params = hop.get("params") if isinstance(hop, dict) else None
        for name in list(params) if isinstance(params, dict) else ():
            if params and match_name(name, MANAGED_PARAMS) in MANAGED_PARAMS:
                del params[name]
                log.warning("%s.params.%s is ignored: Delta sets it to lose nothing", key, name)
    return document


def _require_separate_hops(config: Config) -> None:
    keyed = [
        (f"senders.{own.sender}.{hop.key}" if own.sender else hop.key, hop)
        for own in senders.sender_configs(config)
        for hop in hops(own)
    ]
    for (first_key, first), (key, second) in combinations(keyed, 2):
        is_beside = first.is_network and second.is_network and first.address == second.address
        if is_beside and set(first.ports()) & set(second.ports()):
            raise InputError(
                f"{key}.params.Port {second.port} overlaps {first_key}'s ports from {first.port}: "
                "keep the two 100 apart"
            )
        if config.senders and first.settings.archive == second.settings.archive is not None:
            raise InputError(f"{key}.archive is also {first_key}'s: put {{sender}} in its name")


def redact(uri: str) -> str:
    """A connection string without its credentials and options, for logs and records."""
    scheme, separator, rest = uri.partition("://")
    if not separator:
        return "(not a URI)"
    before_options, _, options = rest.partition("?")
    if "@" in options:  # a password with a bare '?', or a secret option with an '@'
        return f"{scheme}://(hidden)"
    return f"{scheme}://{before_options.rpartition('@')[2]}"


def public_config(config: Config) -> dict[str, Any]:
    """The config as a run records it: without secrets."""
    storage = config.storage
    uri = storage.effective_uri if storage.spec.uses_uri else None
    public = replace(config, storage=replace(storage, uri=uri and redact(uri)))
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public))
    return document
