"""The `tune` command: proposes a `placement` for this machine, and writes it into a config."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import yaml

from delta.config.documents import MAX_CONFIG_BYTES, Document, read_document, read_text
from delta.config.hops import Hop, chain_roles, hops
from delta.config.loading import ConfigFile
from delta.config.placement import format_cpu_list
from delta.config.senders import sender_configs
from delta.config.settings import Config
from delta.config.source_settings import SourceSettings
from delta.errors import InputError
from delta.model.names import normalise_name
from delta.placement import topology
from delta.placement.proposal import Needs, propose
from delta.placement.topology import Core
from delta.runtime.files import write_durably
from delta.runtime.machine import allowed_cpus
from delta.transport.addresses import resolve

log = logging.getLogger(__name__)

STREAMS_IF_AUTO = 4  # This many streams are assumed for a hop with `streams: auto`.
# This matches the top-level key `placement` in YAML text, with the indented lines below it.
YAML_PLACEMENT = re.compile(r"^placement\s*:.*\n?(?:[ \t].*\n?|\n+(?=[ \t]))*", re.MULTILINE)


def propose_placement(
    file: ConfigFile | None, roles: Sequence[str], interface: str | None
) -> Document:
    """Return a config's `placement` section for this machine.

    Parameters
    ----------
    file
        The config that gives the hops, streams and threads. Without one, the defaults apply.
    roles
        The roles to place. If there are none, all of the config's roles are placed.
    interface
        The name of the NIC that receives. By default it is the one that is routed to the sender.
    """
    config = file.load(may_be_live=True) if file else Config(source=SourceSettings(kind="live"))
    cores = _usable_cores()
    senders = sender_configs(config)
    route = hops(senders[0])
    placement = {}
    for role in dict.fromkeys(roles or chain_roles(senders[0])):
        incoming = route[0] if role == "middleman" else route[-1]
        outgoing = route[-1] if role == "middleman" else route[0]
        needs = Needs(
            streams_in=_n_streams(incoming) * (len(senders) if role == "processor" else 1),
            streams_out=_n_streams(outgoing),
            is_compressed=any(hop.settings.compression != "none" for hop in route),
            worker_threads=config.processor.threads,
        )
        domain = None
        if role != "generator":
            domain = _nic_domain(role, interface, incoming if file else None, cores)
        placement[role] = msgspec.to_builtins(propose(role, cores, domain, needs))
    return placement


def as_yaml(placement: Document) -> str:
    """Return a `placement` section as YAML text, with its key."""
    return yaml.safe_dump({"placement": placement}, sort_keys=False, default_flow_style=None)


def write_placement(file: ConfigFile, placement: Document) -> None:
    """Write the placement of some roles into a JSON or YAML config file.

    Other roles keep their placement, and the rest of a YAML file keeps its comments.
    """
    file.require_editable()
    path = Path(file.path).resolve()
    document = read_document(path)
    text = read_text(path, MAX_CONFIG_BYTES)
    # Keys may be spelt in several ways, such as "Placement".
    old_key = next((key for key in document if normalise_name(key) == "placement"), "placement")
    old_placement = document.pop(old_key, None) or {}
    other_roles = {
        role: settings
        for role, settings in old_placement.items()
        if normalise_name(role) not in placement
    }
    document["placement"] = other_roles | placement
    if text.lstrip().startswith("{"):
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    else:
        text = _replace_yaml_placement(text, document)
    try:
        write_durably(path, text.encode(), mode=path.stat().st_mode)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}): leave out --write") from None
    log.info("wrote the placement of the %s into %s", " and the ".join(placement), file.path)


def _replace_yaml_placement(text: str, document: Document) -> str:
    """Return YAML text with the `placement` of `document` in place of its own.

    Editing the text keeps its comments. If that would change any other value, the whole of
    `document` is written anew instead.
    """
    placement = document["placement"]
    edited = f"{YAML_PLACEMENT.sub('', text).rstrip()}\n{as_yaml(placement)}"
    with suppress(yaml.YAMLError):
        if yaml.safe_load(edited) == yaml.safe_load(text) | {"placement": placement}:
            return edited
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _usable_cores() -> list[Core]:
    """Return and log the cores that this process may use, but no more than its CPU quota."""
    cores = topology.read_cores(allowed_cpus())
    quota = topology.cpu_quota()
    if quota is not None and quota < len(allowed_cpus()):
        log.info("a cgroup or Slurm grants the time of %d CPUs", quota)
        cores = sorted(topology.interleave_domains(cores)[:quota])
    for domain, members in topology.by_domain(cores).items():
        cpus = format_cpu_list(cpu for core in members for cpu in core.cpus)
        log.info("NUMA domain %d: %d usable cores, with the CPUs %s", domain, len(members), cpus)
    return cores


def _n_streams(hop: Hop) -> int:
    return STREAMS_IF_AUTO if hop.settings.streams == "auto" else hop.settings.streams


def _nic_domain(role: str, interface: str | None, hop: Hop | None, cores: list[Core]) -> int | None:
    """Return and log the NUMA domain of the NIC through which a role receives, if it is known."""
    if not interface:
        interface = topology.interface_towards(resolve(hop) if hop and hop.is_network else None)
    if interface is None:
        log.info("the %s receives through no network card: if it will, give --interface", role)
        return None
    domain = topology.domain_of_interface(interface)
    location = "names no NUMA domain" if domain is None else f"is in NUMA domain {domain}"
    log.info("the %s receives through %s, which %s", role, interface, location)
    if domain is not None and domain not in topology.by_domain(cores):
        log.warning("no core of domain %d is allowed here: ask for one, or for the node", domain)
    return domain
