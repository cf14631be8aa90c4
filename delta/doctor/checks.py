"""Which checks apply to the roles that this machine is to run."""

from collections.abc import Collection, Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from delta.config.hops import Hop, hops
from delta.config.senders import config_for_sender, sender_configs
from delta.config.settings import Config
from delta.doctor import access, machine
from delta.doctor.findings import Finding
from delta.runtime.stop import Stop


class Leg(NamedTuple):
    topic: str
    hop: Hop
    sender: str
    receiver: str


def run_checks(config: Config | None, roles: Collection[str], stop: Stop) -> Iterator[Finding]:
    """Without `roles`, it is all of them, though the senders may be elsewhere."""
    threads, legs = (config.processor.threads, list(_legs(config))) if config else (1, [])
    own = [leg for leg in legs if not roles or leg.sender in roles or leg.receiver in roles]
    yield machine.check_installation()
    yield machine.check_engines({leg.hop.engine for leg in own})
    if is_processor := not roles or "processor" in roles:
        yield machine.check_mpi()
        yield machine.check_kernels(threads)
    yield machine.check_cpus(threads if is_processor else 1)
    if is_processor:
        yield machine.check_gpu(is_needed=config is not None and config.device == "gpu")
    if config is None:
        return
    for topic, hop, sender, receiver in own:
        if sender in roles:
            yield access.check_sending_end(topic, hop)
        if receiver in roles or not roles:
            yield access.check_receiving_end(topic, hop, config.shot, stop)
    if "middleman" in roles:
        yield access.check_folder("spool", Path(config.spool.path), "spool.path")
    if is_processor:
        yield access.check_store(config.storage)


def _legs(config: Config) -> Iterator[Leg]:
    for own in (
        [config_for_sender(config, config.sender)] if config.sender else sender_configs(config)
    ):
        line = ["generator", *["middleman"] * bool(own.relay), "processor"]
        for hop, ends in zip(hops(own), pairwise(line), strict=True):
            yield Leg(f"{hop.key} {own.sender}" if own.sender else hop.key, hop, *ends)
