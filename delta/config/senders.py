"""`senders`: each takes the config's `source`, `transport` and `relay`, and says what differs."""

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

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,31}")
FIRST_PORTS = {"transport": 50001, "relay": 50101}
PORTS_PER_SENDER = len(FIRST_PORTS) * PORTS_PER_HOP
COMMON_KEYS = (*SCREENING_KEYS, "chunk_size", "reference_window_s")
PATH_KEYS = ("path", "positions", "archive", "secret_file")


def by_name(given: Any) -> Any:
    """A count, or a list of names, stands for senders that differ only by `{sender}` in paths."""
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
    return {str(name): {} if own in (None, "") else own for name, own in named}


def spell_out(document: Document) -> None:
    """Gives each sender its whole sections. What is malformed is left to the validation."""
    senders = document.get("senders")
    if not (senders and isinstance(senders, dict)):
        return
    if len(senders) > MAX_SENDERS:
        raise InputError(f"senders lists over {MAX_SENDERS}: let each send more channels")
    for number, (name, own) in enumerate(senders.items()):
        if not NAME.fullmatch(name):
            raise InputError(f"senders has {name!r:.40}: use up to 32 letters, digits and '_'")
        if isinstance(own, dict):
            senders[name] = own | _sections(document, own, name, number)
    first = next(iter(senders.values()))
    if isinstance(first, dict):  # the processor applies the keys that all have in common
        document["source"] = first["source"]


def _sections(shared: Document, own: Document, name: str, number: int) -> Document:
    for key in COMMON_KEYS:
        if isinstance(own.get("source"), dict) and key in own["source"]:
            raise InputError(f"senders.{name}.source.{key} is for all senders: put it in source")
    sections = {}
    for key in ("source", "transport", "relay"):
        common, differing = shared.get(key), own.get(key, {} if key in shared else None)
        if key == "relay" and (differing is None or (common is None and key not in own)):
            continue
        common, differing = common or {}, {} if differing is None else differing
        if not (isinstance(common, dict) and isinstance(differing, dict)):
            sections[key] = differing or common
            continue
        section = sections[key] = common | differing
        if key != "source":
            section["params"] = _params(common.get("params"), differing.get("params"), number)
        for path in PATH_KEYS:
            if isinstance(section.get(path), str):
                section[path] = section[path].replace("{sender}", name)
    return sections


def _params(common: Any, own: Any, number: int) -> Any:
    if not (isinstance(common or {}, dict) and isinstance(own or {}, dict)):
        return own or common
    params = dict(common or {})
    if isinstance(params.get("Port"), int):
        params["Port"] += number * PORTS_PER_SENDER
    return params | (own or {})


def config_for_sender(config: Config, name: str) -> Config:
    """The config as that sender's roles see it."""
    name = match_name(name, config.senders)
    if name not in config.senders:
        remedy = suggest(name, config.senders) if config.senders else "list it under senders"
        raise InputError(f"the config has no sender {name!r}: {remedy}")
    own = config.senders[name]
    return replace(config, sender=name, source=own.source, transport=own.transport, relay=own.relay)


def sender_configs(config: Config) -> list[Config]:
    """Without `senders`, there is one."""
    return [config_for_sender(config, name) for name in config.senders] or [config]


def require_one_sender(config: Config, how: str = "--sender NAME") -> None:
    if config.senders and config.sender is None:
        raise InputError(
            f"the config has several senders: give {how}, and {suggest('', config.senders)}"
        )


def sender_number(config: Config) -> int:
    return list(config.senders).index(config.sender) if config.sender else 0


def default_port(config: Config, key: str) -> int:
    return FIRST_PORTS[key] + sender_number(config) * PORTS_PER_SENDER
