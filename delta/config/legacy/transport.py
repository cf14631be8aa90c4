"""Translates the original Delta's transport sections into the hops `transport` and `relay`."""

from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from delta.config.documents import Document
from delta.config.legacy.keys import Translation
from delta.errors import InputError
from delta.model.names import normalise_name
from delta.registry.engines import ENGINES

RX_SECTION = "transport_rx"
TX_SECTION = "transport_tx"
USUAL_SECTIONS = ("transport", RX_SECTION, TX_SECTION)
# With this flag, the generator writes the section that a processor reads by default.
KSTAR_FLAG = "--kstar"

# The 2020 form describes the source in its transport section.
SOURCE_KEYS = ("chunk_size", "nstep", "channel_range")
# These keys of the current form may be added to an original config, and are copied unchanged.
CURRENT_KEYS = (
    *("protocol", "path", "dead_after_s", "redial_s", "secret_file", "archive"),
    *("streams", "window_mb", "compression", "delete_stored"),
)


@dataclass(frozen=True)
class HopSections:
    """The names of the original config's sections that describe the two hops."""

    transport: str = RX_SECTION
    relay: str | None = None  # This is None if there is no middleman.


def translate_hops(new: Translation, top: Document, sections: HopSections) -> Document:
    """Add the hops to `new`, and return what the first hop's section says about the source."""
    used = ["engine", "params", "datapath", *SOURCE_KEYS, *CURRENT_KEYS]
    old_hops = []
    for key, name in (("transport", sections.transport), ("relay", sections.relay)):
        if name is None:
            continue
        if name not in top and name in (RX_SECTION, TX_SECTION) and not sections.relay:
            name = next((usual for usual in USUAL_SECTIONS if usual in top), name)
        if name not in top:
            raise InputError(f"it has no section {name}: add it, or give the role another's name")
        old = new.read_section(top[name], name, used)
        new.document[key] = _hop(new, old, name) | _pick(old, CURRENT_KEYS)
        old_hops.append(old)
    return _pick(old_hops[0], SOURCE_KEYS)


def _pick(section: Document, keys: tuple[str, ...]) -> Document:
    return {key: section[key] for key in keys if key in section}


def _hop(new: Translation, old: Document, key: str) -> Document:
    """Return the engine of one hop, with its address or its folder."""
    hop = _pick(old, ("engine",))
    unused = ["Timeout", "OpenTimeoutSecs", "TransportMode", "DataTransport"]
    params = new.read_section(old.get("params", {}), f"{key}.params", ["IPAddress", "Port"], unused)
    network_engines = [normalise_name(name) for name, spec in ENGINES.items() if spec.is_network]
    if "engine" in hop and normalise_name(hop["engine"]) not in network_engines:
        return hop | {"path": old.get("datapath", ".")}
    address = params.get("IPAddress", "127.0.0.1")
    if not _is_loopback(address):
        new.warnings.append(
            f"{key} is at {address}, and this form has no secret: anyone who reaches it can "
            "take the stream, unless DELTA_SECRET is set at both ends"
        )
        hop["insecure"] = True
    return hop | {"params": params}


def _is_loopback(address: Any) -> bool:
    try:
        return ip_address(str(address).strip()).is_loopback
    except ValueError:
        return normalise_name(address) == "localhost"
