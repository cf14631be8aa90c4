"""From a config file and the command line to a Config with absolute paths."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from delta.config.documents import apply_override, read_document
from delta.config.hops import hops
from delta.config.settings import PAPER_ANALYSES, Config, HopSettings
from delta.config.validation import convert
from delta.errors import InputError

log = logging.getLogger(__name__)

# ADIOS2 parameters on which losing nothing depends.
MANAGED_PARAMS = ("Timeout", "OpenTimeoutSecs", "TransportMode")


@dataclass(frozen=True)
class ConfigFile:
    """A config as the command line gives it."""

    path: Path
    overrides: Sequence[str] = ()
    shot: int | None = None

    def load(self, *, may_be_live: bool = False) -> Config:
        """A config that `may_be_live` needs no source."""
        try:
            document = read_document(self.path)
            document.setdefault("analysis", [{"kind": kind} for kind in PAPER_ANALYSES])
            for override in self.overrides:
                apply_override(document, override)
            if self.shot is not None:
                document["shot"] = self.shot
            return config_from(document, self.path.absolute().parent, may_be_live=may_be_live)
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def arguments(self) -> list[str]:
        """What gives another command the same config."""
        shot = [] if self.shot is None else [f"--shot={self.shot}"]
        return [f"--config={self.path}", *shot, *(f"--set={each}" for each in self.overrides)]


def config_from(document: dict[str, Any], folder: Path, *, may_be_live: bool = False) -> Config:
    """Paths are relative to `folder`. The document is changed."""
    source = document.setdefault("source", {}) if may_be_live else None
    if isinstance(source, dict) and "path" not in source:
        source.setdefault("kind", "live")
    _tidy(document)
    config = _with_absolute_paths(convert(document, Config), folder)
    _require_separate_ports(config)
    return config


def _tidy(document: dict[str, Any]) -> None:
    storage = document.get("storage")
    if isinstance(storage, dict) and storage.get("backend", "") is None:
        storage["backend"] = "null"  # YAML reads a bare null as nothing
    if isinstance(storage, dict) and storage.get("uri") and "backend" not in storage:
        raise InputError('storage.uri is given without a backend: add "backend": "mongo"')
    if isinstance(shot := document.get("shot"), str) and re.fullmatch("[0-9]{1,15}", shot):
        document["shot"] = int(shot)  # with the leading zeros of a file's name
    for key in ("transport", "relay"):
        hop = document.get(key)
        params = hop.get("params") if isinstance(hop, dict) else None
        for name in MANAGED_PARAMS if isinstance(params, dict) else ():
            if params and params.pop(name, None) is not None:
                log.warning("%s.params.%s is ignored: Delta sets it to lose nothing", key, name)


def _with_absolute_paths(config: Config, folder: Path) -> Config:
    def absolute(key: str, template: str) -> str:
        if "{shot" in template and config.shot is None:
            raise InputError(f'{key} has {{shot}} but no shot is given: add "shot", or --shot N')
        try:
            text = re.sub(
                r"\{shot(?::([^}]*))?\}", lambda m: format(config.shot, m[1] or ""), template
            )
        except ValueError as error:
            raise InputError(f"{key}: {error}: write {{shot}} or {{shot:06d}}") from None
        return str(folder / os.path.expanduser(text))  # noqa: PTH111  (pathlib's raises on ~nobody)

    def with_folder(key: str, hop: HopSettings) -> HopSettings:
        return replace(
            hop,
            path=absolute(f"{key}.path", hop.path or "streams"),
            secret_file=hop.secret_file and absolute(f"{key}.secret_file", hop.secret_file),
            archive=hop.archive and absolute(f"{key}.archive", hop.archive),
        )

    source, storage = config.source, config.storage
    if storage.path is not None or storage.backend == "local":
        storage = replace(storage, path=absolute("storage.path", storage.path or "runs"))
    return replace(
        config,
        source=replace(source, path=source.path and absolute("source.path", source.path)),
        spool=replace(config.spool, path=absolute("spool.path", config.spool.path)),
        transport=with_folder("transport", config.transport),
        relay=config.relay and with_folder("relay", config.relay),
        storage=storage,
    )


def _require_separate_ports(config: Config) -> None:
    network = [hop for hop in hops(config) if hop.is_network]
    if len(network) == 2:
        first, second = network
        if first.address == second.address and abs(first.port - second.port) < 2:
            raise InputError(
                f"relay.params.Port {second.port} overlaps transport's ports from {first.port}: "
                "keep the two 100 apart"
            )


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
    uri = storage.mongo_uri if storage.backend == "mongo" else None
    public = replace(config, storage=replace(storage, uri=uri and redact(uri)))
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public))
    return document
