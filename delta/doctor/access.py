"""The peers, folders and store that a config names. No running role is disturbed."""

import os
import socket
from contextlib import closing
from pathlib import Path

from delta.config.hop_settings import PORTS_PER_HOP, SECRET_VARIABLE, HopParams
from delta.config.hops import Hop
from delta.config.storage_settings import StorageSettings
from delta.doctor.findings import Finding, lack, refusal, tried
from delta.errors import DeltaError, InputError
from delta.model.formatting import format_bytes
from delta.runtime.files import require_expanded, require_writable_folder
from delta.runtime.machine import free_bytes
from delta.runtime.stop import Stop
from delta.storage import store_for
from delta.transport import addresses
from delta.transport.accounting import shot_mismatch
from delta.transport.network.connect import ask_offer
from delta.watch.shot_files import ANY_SHOT

SENDERS = {"transport": "generator", "relay": "middleman"}
CONNECT_WITHIN_S = 3.0


def check_sending_end(topic: str, hop: Hop) -> Finding:
    def may_listen() -> str:
        secret = addresses.require_secret(hop) if hop.spec.has_control_connection else None
        addresses.require_own_address(hop)
        return f"{hop}, an address of this machine{', encrypted' * bool(secret)}"

    if not hop.is_network:
        return check_folder(topic, hop.file.parent, f"{hop.key}.path")
    return tried(topic, may_listen)


def check_receiving_end(topic: str, hop: Hop, shot: int | None, stop: Stop) -> Finding:
    if not hop.is_network:
        return _stream_file(topic, hop)
    if not hop.spec.has_control_connection:
        reason = f"a {hop.settings.protocol} sender cannot answer"
        return Finding(topic, "note", f"{hop} is not called, since {reason}")
    try:
        offer = ask_offer(hop, stop)
    except DeltaError as error:
        return refusal(topic, error)
    if offer is None:
        return _silence(topic, hop, is_watching=shot == ANY_SHOT)
    if shot != ANY_SHOT and (objection := shot_mismatch(shot, offer.shot)):
        return refusal(topic, InputError(f"{hop} answers, but {objection}"))
    if offer.engine not in (None, hop.engine):
        remedy = f"give both ends the same {hop.key}.engine"
        return Finding(topic, "gap", f"{hop} answers, but with {offer.engine!a:.20}", remedy)
    knows = (
        ", knows the secret" if hop.settings.secret_file or SECRET_VARIABLE in os.environ else ""
    )
    has = "has a receiver" if offer.is_busy else "waits for a receiver"
    return Finding(topic, "ok", f"{hop} answers{knows} and {has}")


def _silence(topic: str, hop: Hop, *, is_watching: bool) -> Finding:
    sender = SENDERS[hop.key]
    try:
        socket.create_connection((addresses.resolve(hop), hop.port), CONNECT_WITHIN_S).close()
        cause = "it takes the call, and says nothing"
    except ConnectionRefusedError:
        found = f"nobody answers on {hop} (the call is refused)"
        remedy = f"start the {sender}. With --watch, it listens only while it has a shot"
        # The default address may be meant for `run`, which picks its own ports.
        is_due = hop.settings.params != HopParams() and not is_watching
        return lack(topic, found, remedy, is_needed=is_due)
    except OSError as error:
        cause = error.strerror or str(error)
    remedy = (
        f"check {hop.key}.params, and that the {sender}'s ports {hop.port} to "
        f"{hop.port + PORTS_PER_HOP - 1} are open to this machine"
    )
    return Finding(topic, "gap", f"nobody answers on {hop} ({cause})", remedy)


def check_folder(topic: str, path: Path, key: str) -> Finding:
    def may_write() -> str:
        require_writable_folder(path, key)
        return f"{path} can be written, and has {format_bytes(free_bytes(path))} free"

    return tried(topic, may_write)


def check_store(settings: StorageSettings) -> Finding:
    def may_write() -> str:
        with closing(store_for(settings)) as opened:
            opened.require_writable()
            free = opened.free_bytes()
        if not opened.keeps_arrays:
            return "null, which discards the results"
        return f"{opened} can be written" + (f", and has {format_bytes(free)} free" if free else "")

    return tried("store", may_write)


def _stream_file(topic: str, hop: Hop) -> Finding:
    try:
        require_expanded(hop.file, f"{hop.key}.path")
    except InputError as error:
        return refusal(topic, error)
    if os.path.isdir(hop.file.parent):  # noqa: PTH112  (never raises)
        return Finding(topic, "ok", f"{hop}, whose folder is there")
    remedy = f"start the {SENDERS[hop.key]}, on a file system that this machine sees"
    return Finding(topic, "note", f"{hop.file.parent} is not there yet", remedy)
