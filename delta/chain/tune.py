"""`tune`: proposes a `placement` for this machine, and puts it into a config."""

import json
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import yaml

from delta.config.documents import MAX_CONFIG_BYTES, read_document, read_text
from delta.config.hops import Hop, hops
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

Document = dict[str, Any]
STREAMS_IF_AUTO = 4
YAML_SECTION = re.compile(r"^placement\s*:.*\n?(?:[ \t].*\n?|\n+(?=[ \t]))*", re.MULTILINE)


def tune(file: ConfigFile | None, roles: Sequence[str], interface: str | None) -> Document:
    """The section, for the `roles` that are named or else for all that the config has."""
    config = file.load(may_be_live=True) if file else Config(source=SourceSettings(kind="live"))
    cores, route, n_senders = (
        _usable_cores(),
        hops(sender_configs(config)[0]),
        len(sender_configs(config)),
    )
    usual = ["generator", *["middleman"] * (len(route) - 1), "processor"]
    section = {}
    for role in dict.fromkeys(roles or usual):
        inward, outward = (route[0], route[-1]) if role == "middleman" else (route[-1], route[0])
        needs = Needs(
            _streams(inward) * (n_senders if role == "processor" else 1),
            _streams(outward),
            any(hop.settings.compression != "none" for hop in route),
            config.processor.threads,
        )
        domain = None
        if role != "generator":
            domain = _nic_domain(role, interface, inward if file else None, cores)
        section[role] = msgspec.to_builtins(propose(role, cores, domain, needs))
    return section


def as_yaml(section: Document) -> str:
    return yaml.safe_dump({"placement": section}, sort_keys=False, default_flow_style=None)


def write_into(file: ConfigFile, section: Document) -> None:
    """Other roles keep their placement, and the rest of a YAML file its comments."""
    if file.is_original():
        raise InputError(f"{file.path} is in the original Delta's form: run convert-config first")
    path = Path(file.path).resolve()
    document, text = read_document(path), read_text(path, MAX_CONFIG_BYTES)
    earlier: Any = next(
        (document.pop(key) for key in list(document) if normalise_name(key) == "placement"), {}
    )
    others = {
        role: crews
        for role, crews in (earlier or {}).items()
        if normalise_name(role) not in section
    }
    document["placement"] = others | section
    if text.lstrip().startswith("{"):
        text = json.dumps(document, indent=2, ensure_ascii=False) + "\n"
    else:
        text = _with_section(text, document)
    try:
        write_durably(path, text.encode(), mode=path.stat().st_mode)
    except OSError as error:
        raise InputError(f"cannot write {path} ({error.strerror}): leave out --write") from None
    log.info("wrote the placement of the %s into %s", " and the ".join(section), file.path)


def _with_section(text: str, document: Document) -> str:
    section = as_yaml(document["placement"])
    edited = f"{YAML_SECTION.sub('', text).rstrip()}\n{section}"
    with suppress(yaml.YAMLError):
        before, after = yaml.safe_load(text), yaml.safe_load(edited)
        if after == before | {"placement": document["placement"]}:
            return edited
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _usable_cores() -> list[Core]:
    cores, quota = topology.read_cores(allowed_cpus()), topology.cpu_quota()
    if quota is not None and quota < len(allowed_cpus()):
        log.info("a cgroup or Slurm grants the time of %d CPUs", quota)
        cores = sorted(topology.interleave_domains(cores)[:quota])
    for domain, own in topology.by_domain(cores).items():
        cpus = format_cpu_list(cpu for core in own for cpu in core.cpus)
        log.info("NUMA domain %d: %d usable cores, with the CPUs %s", domain, len(own), cpus)
    return cores


def _streams(hop: Hop) -> int:
    return STREAMS_IF_AUTO if hop.settings.streams == "auto" else hop.settings.streams


def _nic_domain(role: str, name: str | None, hop: Hop | None, cores: list[Core]) -> int | None:
    name = name or topology.interface_towards(resolve(hop) if hop and hop.is_network else None)
    if name is None:
        log.info("the %s receives through no network card: if it will, give --interface", role)
        return None
    domain = topology.domain_of_interface(name)
    where = "names no NUMA domain" if domain is None else f"is in NUMA domain {domain}"
    log.info("the %s receives through %s, which %s", role, name, where)
    if domain is not None and domain not in topology.by_domain(cores):
        log.warning("no core of domain %d is allowed here: ask for one, or for the node", domain)
    return domain
