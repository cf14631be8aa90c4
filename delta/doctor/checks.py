"""Selects and runs the checks that apply to the roles that this machine is to run."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from delta.config.hops import Hop, chain_roles, hops
from delta.config.senders import config_for_sender, sender_configs
from delta.config.settings import Config
from delta.doctor import access, machine
from delta.doctor.findings import Finding
from delta.runtime.stop import Stop


class _HopEnds(NamedTuple):
    """A hop, its label in the output, and the roles that send and receive on it."""

    topic: str
    hop: Hop
    sending_role: str
    receiving_role: str


def run_checks(config: Config | None, roles: Collection[str], stop: Stop) -> Iterator[Finding]:
    """Yield the finding of each check as soon as it is known.

    Without `config`, only the machine is checked. With no `roles`, the checks are for all roles,
    but leave out the hops' sending ends, because the senders may run on other machines.
    """
    threads = config.processor.threads if config else 1
    is_processor = not roles or "processor" in roles
    used_hops = [
        ends
        for ends in (_hop_ends(config) if config else ())
        if not roles or ends.sending_role in roles or ends.receiving_role in roles
    ]
    yield machine.check_installation()
    yield machine.check_engines({ends.hop.engine for ends in used_hops})
    if is_processor:
        yield machine.check_mpi()
        yield machine.check_kernels(threads)
    yield machine.check_cpus(threads if is_processor else 1)
    if is_processor:
        yield machine.check_gpu(is_needed=config is not None and config.device == "gpu")
    if config is None:
        return
    if not roles or "generator" in roles:
        for each in _chosen_senders(config):
            if each.source.server:
                topic = f"source {each.sender}" if each.sender else "source"
                yield access.check_server(topic, each.source, config.shot, stop)
    for topic, hop, sending_role, receiving_role in used_hops:
        if sending_role in roles:
            yield access.check_sending_end(topic, hop)
        if receiving_role in roles or not roles:
            yield access.check_receiving_end(topic, hop, config.shot, stop)
    if "middleman" in roles:
        yield access.check_folder("spool", Path(config.spool.path), "spool.path")
    if is_processor:
        yield access.check_store(config.storage)


def _chosen_senders(config: Config) -> list[Config]:
    """Return the config of the chosen sender, or that of every sender if none is chosen."""
    return [config_for_sender(config, config.sender)] if config.sender else sender_configs(config)


def _hop_ends(config: Config) -> Iterator[_HopEnds]:
    for sender_config in _chosen_senders(config):
        roles = chain_roles(sender_config)
        for hop, ends in zip(hops(sender_config), pairwise(roles), strict=True):
            topic = f"{hop.key} {hop.sender}" if hop.sender else hop.key
            yield _HopEnds(topic, hop, *ends)
