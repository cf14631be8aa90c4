"""Handles the config's `senders`, for a run that joins the streams of several senders.

Each sender inherits the top level's `source`, `transport` and `relay`, and gives only what differs.
"""

import re
from collections import Counter
from typing import Any

from msgspec.structs import replace

from delta.config.documents import Document
from delta.config.hop_settings import PORTS_PER_HOP
from delta.config.settings import MAX_SENDERS, Config
from delta.config.source_settings import SCREENING_KEYS
from delta.errors import InputError, suggest
from delta.model.names import match_name, normalise_name

SENDER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,31}")
FIRST_PORTS = {"transport": 50001, "relay": 50101}
PORTS_PER_SENDER = len(FIRST_PORTS) * PORTS_PER_HOP
# These keys of `source` must be the same for all senders.
COMMON_KEYS = (*SCREENING_KEYS, "chunk_size", "reference_window_s")
# In these keys, `{sender}` stands for the sender's name.
PATH_KEYS = ("path", "positions", "archive", "secret_file")


def as_mapping(given: Any) -> Any:
    """Return the value of `senders` as a mapping from each name to that sender's settings.

    A count or a list of names stands for senders that differ only by `{sender}` in their paths. A
    malformed value is returned unchanged, for the validation to refuse.
    """
    if isinstance(given, int) and not isinstance(given, bool) and given > 0:
        given = list(range(min(given, MAX_SENDERS + 1)))
    if isinstance(given, list) and all(isinstance(name, str | int) for name in given):
        named = [(name, None) for name in given]
    elif isinstance(given, dict):
        named = list(given.items())
    else:
        return given
    for name, count in Counter(normalise_name(name) for name, _ in named).items():
        if count > 1:
            raise InputError(f"senders has {name!r} twice: give each its own name")
    return {str(name): {} if sender in (None, "") else sender for name, sender in named}


def expand_senders(document: Document) -> None:
    """Fill in each sender's inherited settings in place. Malformed ones are left to validation."""
    senders = document.get("senders")
    if not (senders and isinstance(senders, dict)):
        return
    if len(senders) > MAX_SENDERS:
        raise InputError(f"senders lists over {MAX_SENDERS}: let each send more channels")
    for number, (name, sender) in enumerate(senders.items()):
        if not SENDER_NAME.fullmatch(name):
            raise InputError(f"senders has {name!r:.40}: use up to 32 letters, digits and '_'")
        if isinstance(sender, dict):
            senders[name] = sender | merge_sections(document, sender, name, number)
    first = next(iter(senders.values()))
    if isinstance(first, dict):  # The processor takes the common keys from the top level.
        document["source"] = first["source"]


def merge_sections(shared: Document, sender: Document, name: str, number: int) -> Document:
    """Return a sender's `source`, `transport` and `relay`, merged with the shared ones."""
    for key in COMMON_KEYS:
        if isinstance(sender.get("source"), dict) and key in sender["source"]:
            raise InputError(f"senders.{name}.source.{key} is for all senders: put it in source")
    sections = {}
    for key in ("source", "transport", "relay"):
        common = shared.get(key)
        differing = sender.get(key, {} if key in shared else None)
        # A sender has no relay if it sets it to null, or if nobody gives one.
        if key == "relay" and (differing is None or (common is None and key not in sender)):
            continue
        common = common or {}
        differing = {} if differing is None else differing
        if not (isinstance(common, dict) and isinstance(differing, dict)):
            sections[key] = differing or common
            continue
        section = common | differing
        sections[key] = section
        if key != "source":
            section["params"] = _merge_params(common.get("params"), differing.get("params"), number)
        for path_key in PATH_KEYS:
            if isinstance(section.get(path_key), str):
                section[path_key] = section[path_key].replace("{sender}", name)
    return sections


def _merge_params(common: Any, differing: Any, number: int) -> Any:
    """Merge a hop's `params`. A shared port is shifted, so that each sender has its own."""
    if not (isinstance(common or {}, dict) and isinstance(differing or {}, dict)):
        return differing or common
    params = dict(common or {})
    if isinstance(params.get("Port"), int):
        params["Port"] += number * PORTS_PER_SENDER
    return params | (differing or {})


def config_for_sender(config: Config, name: str) -> Config:
    """Return the config as the roles of the sender `name` see it."""
    name = match_name(name, config.senders)
    if name not in config.senders:
        remedy = suggest(name, config.senders) if config.senders else "list it under senders"
        raise InputError(f"the config has no sender {name!r}: {remedy}")
    sender = config.senders[name]
    return replace(
        config, sender=name, source=sender.source, transport=sender.transport, relay=sender.relay
    )


def sender_configs(config: Config) -> list[Config]:
    """Return the config of each sender. Without `senders`, that is the config itself."""
    return [config_for_sender(config, name) for name in config.senders] or [config]


def require_one_sender(config: Config, how: str = "--sender NAME") -> None:
    """Refuse a config with several senders and none chosen. `how` says how to choose one."""
    if config.senders and config.sender is None:
        raise InputError(
            f"the config has several senders: give {how}, and {suggest('', config.senders)}"
        )


def sender_number(config: Config) -> int:
    """Return the position of the chosen sender in `senders`, or 0 if none is chosen."""
    return list(config.senders).index(config.sender) if config.sender else 0


def default_port(config: Config, key: str) -> int:
    """Return the chosen sender's default port for the hop `key`, "transport" or "relay"."""
    number = sender_number(config)
    if config.diagnostic:
        number = MAX_SENDERS + list(config.diagnostics).index(config.diagnostic)
    return FIRST_PORTS[key] + number * PORTS_PER_SENDER
