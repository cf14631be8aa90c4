"""Turns a config file and the command line's overrides into a `Config` with absolute paths."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from delta.config import senders
from delta.config.diagnostics import choose_diagnostic
from delta.config.documents import Document, apply_override, check_size_limits, read_document
from delta.config.hops import hops
from delta.config.legacy.loading import (
    is_original,
    load_original,
    require_current_form,
    section_flags,
)
from delta.config.legacy.transport import HopSections
from delta.config.paths import with_absolute_paths
from delta.config.settings import Config
from delta.config.spelling import coerce
from delta.config.triage import ACTIVITY
from delta.config.validation import convert, type_info
from delta.errors import InputError
from delta.model.names import match_name, normalise_name
from delta.registry.analyses import PAPER_ANALYSES, analysis_kinds
from delta.registry.sources import SOURCE_KINDS

log = logging.getLogger(__name__)

T = TypeVar("T")

# Delta sets these ADIOS2 parameters itself, because other values could lose chunks.
MANAGED_PARAMS = ("Timeout", "OpenTimeoutSecs", "TransportMode")


@dataclass(frozen=True)
class ConfigFile:
    """A config file, together with what the command line changes in it.

    Attributes
    ----------
    path : Path
        The JSON or YAML file.
    overrides : sequence of str
        Settings to replace, each as `dotted.key=value`.
    shot : int or None
        A shot number that replaces the file's.
    sections : HopSections
        The transport sections to use if the file is in one of the original Delta's forms.
    content : dict or None
        Content to use in place of what the file holds.
    """

    path: Path
    overrides: Sequence[str] = ()
    shot: int | None = None
    sections: HopSections = HopSections()  # noqa: RUF009  (it is frozen)
    content: Document | None = None

    def load(self, *, may_be_live: bool = False) -> Config:
        """Read and validate the config. With `may_be_live`, it needs no `source`."""
        return self.load_with(partial(config_from, may_be_live=may_be_live))

    def load_with(self, build: Callable[[Document, Path], T]) -> T:
        """Read the config, and return what `build` makes of it and of its paths' base folder."""
        with self._path_in_errors():
            document = self._document()
            folder = self.path.absolute().parent
            if is_original(document):
                document, folder = load_original(document, self.path, self.sections)
            document = _normalise(document)
            document.setdefault("analysis", [{"kind": kind} for kind in PAPER_ANALYSES])
            for override in self.overrides:
                apply_override(document, override)
            if self.shot is not None:
                document["shot"] = self.shot
            check_size_limits(document)
            return build(_normalise(document), folder)

    def is_original(self) -> bool:
        """Return whether the file is in one of the original Delta's forms."""
        with self._path_in_errors():
            return is_original(self._document())

    def require_editable(self) -> None:
        """Raise InputError unless the file has the form in which Delta can write settings."""
        with self._path_in_errors():
            document = self._document()
        require_current_form(document, self.path)

    def arguments(self, role: str) -> list[str]:
        """Return the command-line arguments that give a role's command the same config."""
        with self._path_in_errors():
            flags = section_flags(self._document(), role)
        shot = [] if self.shot is None else [f"--shot={self.shot}"]
        return [
            f"--config={self.path}",
            *shot,
            *(f"--set={override}" for override in self.overrides),
            *flags,
        ]

    def frozen(self) -> "ConfigFile":
        """Return a copy that keeps the file's present content, whatever is edited later."""
        with self._path_in_errors():
            return dataclasses.replace(self, content=read_document(self.path))

    @contextmanager
    def _path_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.path}: {error}") from None

    def _document(self) -> Document:
        return read_document(self.path) if self.content is None else deepcopy(self.content)


def config_from(document: Document, folder: Path, *, may_be_live: bool = False) -> Config:
    """Validate a config in the current form, and make its paths absolute.

    Relative paths start at `folder`. With `may_be_live`, a source without a path is a live one.
    """
    check_size_limits(document)
    document = _normalise(choose_diagnostic(_normalise(document)))
    senders.expand_senders(document)
    if may_be_live:
        for parent in _source_parents(document):
            source = parent.setdefault("source", {})
            if isinstance(source, dict) and "path" not in source:
                source.setdefault("kind", "live")
    storage = document.get("storage")
    if isinstance(storage, dict) and storage.get("uri") and "backend" not in storage:
        raise InputError('storage.uri is given without a backend: add "backend": "mongo"')
    config = with_absolute_paths(_validate(document), folder)
    _require_separate_hops(config)
    return config if config.sender is None else senders.config_for_sender(config, config.sender)


def _validate(document: Document) -> Config:
    """Convert a document into a `Config`. An error in a sender's section names that sender."""
    try:
        return convert(document, Config)
    except InputError as error:
        if not str(error).startswith("senders[...]"):
            raise
        # msgspec does not say which sender is wrong, so each is tried alone.
        for name, sender in document["senders"].items():
            try:
                convert(document | {"senders": {name: sender}}, Config)
            except InputError as sender_error:
                raise InputError(str(sender_error).replace("[...]", f".{name}", 1)) from None
        raise


def _source_parents(document: Document) -> list[Document]:
    """Return the sections that may hold a source and hops: the top level, and each sender."""
    named = document.get("senders")
    parents = [document, *(named.values() if isinstance(named, dict) else ())]
    return [parent for parent in parents if isinstance(parent, dict)]


def _normalise(typed: Document) -> Document:
    """Return a document with its shorthands expanded, and its keys and values spelt as usual."""
    given = {key: value for key, value in typed.items() if key != "$schema"}
    for key, value in given.items():
        if normalise_name(key) == "senders":
            given[key] = senders.as_mapping(value)
        is_list_of_kinds = normalise_name(key) in ("analysis", "preprocess")
        if is_list_of_kinds and value and isinstance(value, str | dict | list):
            items = value if isinstance(value, list) else [value]
            given[key] = [{"kind": item} if isinstance(item, str) else item for item in items]
    document: Document = coerce(given, type_info(Config))

    # The types of these values do not list their choices, so `coerce` cannot correct them.
    for parent in _source_parents(document):
        _normalise_kind(parent.get("source"), SOURCE_KINDS)
        _drop_managed_params(parent.get("transport"), "transport")
        _drop_managed_params(parent.get("relay"), "relay")
    if isinstance(document.get("analysis"), list):
        for analysis in document["analysis"]:
            _normalise_kind(analysis, analysis_kinds())
    triage = document.get("triage")
    if isinstance(triage, dict) and isinstance(triage.get("score"), str):
        triage["score"] = match_name(triage["score"].strip(), [ACTIVITY])
    stft = document.get("stft")
    if isinstance(stft, dict) and isinstance(stft.get("window"), str):
        stft["window"] = stft["window"].strip().lower()
    return document


def _normalise_kind(section: Any, kinds: Iterable[str]) -> None:
    if isinstance(section, dict) and "kind" in section:
        section["kind"] = match_name(section["kind"], kinds)


def _drop_managed_params(hop: Any, key: str) -> None:
    if isinstance(hop, dict) and isinstance(hop.get("params"), dict):
        for name in list(hop["params"]):
            if match_name(name, MANAGED_PARAMS) in MANAGED_PARAMS:
                del hop["params"][name]
                log.warning("%s.params.%s is ignored: Delta sets it to lose nothing", key, name)


def _require_separate_hops(config: Config) -> None:
    """Refuse hops whose ports overlap, and senders that share an archive."""
    hops_by_key = [
        (f"senders.{view.sender}.{hop.key}" if view.sender else hop.key, hop)
        for view in senders.sender_configs(config)
        for hop in hops(view)
    ]
    for (first_key, first), (key, second) in combinations(hops_by_key, 2):
        is_same_host = first.is_network and second.is_network and first.address == second.address
        if is_same_host and set(first.ports()) & set(second.ports()):
            raise InputError(
                f"{key}.params.Port {second.port} overlaps {first_key}'s ports from {first.port}: "
                "keep the two 100 apart"
            )
        if config.senders and first.settings.archive == second.settings.archive is not None:
            raise InputError(f"{key}.archive is also {first_key}'s: put {{sender}} in its name")


def redact(uri: str) -> str:
    """Return a connection string without its credentials and options, for logs and records."""
    scheme, separator, rest = uri.partition("://")
    if not separator:
        return "(not a URI)"
    before_options, _, options = rest.partition("?")
    if "@" in options:  # A password has a bare '?', or a secret option has an '@'.
        return f"{scheme}://(hidden)"
    return f"{scheme}://{before_options.rpartition('@')[2]}"


def public_config(config: Config) -> dict[str, Any]:
    """Return the config as a run records it: as plain JSON values, and without secrets."""
    storage = config.storage
    uri = storage.effective_uri if storage.spec.uses_uri else None
    public = replace(config, storage=replace(storage, uri=redact(uri) if uri else uri))
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(public))
    return document
