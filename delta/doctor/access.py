"""Checks that a config's peers, folders and store can be reached, without disturbing any role."""

import os
import socket
from contextlib import closing
from pathlib import Path

from delta.config.hop_settings import PORTS_PER_HOP, SECRET_VARIABLE, HopParams
from delta.config.hops import Hop
from delta.config.source_settings import SourceSettings
from delta.config.storage_settings import StorageSettings
from delta.doctor.findings import Finding, gap_from_error, gap_or_note, try_check
from delta.errors import DeltaError, InputError
from delta.model.formatting import format_bytes
from delta.runtime.files import require_expanded, require_writable_folder
from delta.runtime.machine import free_bytes
from delta.runtime.stop import Stop
from delta.sources.shot_server import open_server
from delta.storage import store_for
from delta.transport import addresses
from delta.transport.accounting import shot_mismatch
from delta.transport.network.connect import ask_offer
from delta.watch.shot_files import ANY_SHOT

SENDING_ROLES = {"transport": "generator", "relay": "middleman"}
CONNECT_TIMEOUT_S = 3.0


def check_sending_end(topic: str, hop: Hop) -> Finding:
    """Check that a sender on this machine could use the hop's address, or write its folder."""

    def check_address() -> str:
        secret = addresses.require_secret(hop) if hop.spec.has_control_connection else None
        addresses.require_own_address(hop)
        return f"{hop}, an address of this machine" + (", encrypted" if secret else "")

    if not hop.is_network:
        return check_folder(topic, hop.folder.parent, f"{hop.key}.path")
    return try_check(topic, check_address)


def check_receiving_end(topic: str, hop: Hop, shot: int | None, stop: Stop) -> Finding:
    """Check that the hop's sender answers with this shot and engine, or that its folder exists.

    Under `--watch`, `shot` is `ANY_SHOT`, and any shot will do.
    """
    if not hop.is_network:
        return _check_stream_folder(topic, hop)
    if not hop.spec.has_control_connection:
        reason = f"a {hop.settings.protocol} sender cannot answer"
        return Finding(topic, "note", f"{hop} is not contacted, since {reason}")
    try:
        offer = ask_offer(hop, stop)
    except DeltaError as error:
        return gap_from_error(topic, error)
    if offer is None:
        return _diagnose_no_answer(topic, hop, is_watching=shot == ANY_SHOT)
    if shot != ANY_SHOT and (mismatch := shot_mismatch(shot, offer.shot)):
        return gap_from_error(topic, InputError(f"{hop} answers, but {mismatch}"))
    if offer.engine not in (None, hop.engine):
        remedy = f"give both ends the same {hop.key}.engine"
        return Finding(topic, "gap", f"{hop} answers, but with {offer.engine!a:.20}", remedy)
    has_secret = hop.settings.secret_file or SECRET_VARIABLE in os.environ
    secret = ", knows the secret" if has_secret else ""
    state = "has a receiver" if offer.is_busy else "waits for a receiver"
    return Finding(topic, "ok", f"{hop} answers{secret} and {state}")


def _diagnose_no_answer(topic: str, hop: Hop, *, is_watching: bool) -> Finding:
    """Find out, with a bare TCP connection, why no sender has answered."""
    sender = SENDING_ROLES[hop.key]
    try:
        socket.create_connection((addresses.resolve(hop), hop.port), CONNECT_TIMEOUT_S).close()
        cause = "it accepts the connection, but sends nothing"
    except ConnectionRefusedError:
        found = f"nobody answers on {hop} (the connection is refused)"
        remedy = f"start the {sender}. With --watch, it listens only while it has a shot"
        # The default address may be meant for `run`, which picks its own ports.
        should_listen = hop.settings.params != HopParams() and not is_watching
        return gap_or_note(topic, found, remedy, is_needed=should_listen)
    except OSError as error:
        cause = error.strerror or str(error)
    remedy = (
        f"check {hop.key}.params, and that the {sender}'s ports {hop.port} to "
        f"{hop.port + PORTS_PER_HOP - 1} are open to this machine"
    )
    return Finding(topic, "gap", f"nobody answers on {hop} ({cause})", remedy)


def check_server(topic: str, settings: SourceSettings, shot: int | None, stop: Stop) -> Finding:
    """Check that a source's server answers, and has the signals of the shot if one is given."""

    def check_signals() -> str:
        with closing(open_server(settings, stop)) as server:
            return server.check(None if shot == ANY_SHOT else shot)

    return try_check(topic, check_signals)


def check_folder(topic: str, path: Path, key: str) -> Finding:
    """Check that the folder `path`, which the setting `key` names, can be written."""

    def check_writable() -> str:
        require_writable_folder(path, key)
        return f"{path} can be written, and has {format_bytes(free_bytes(path))} free"

    return try_check(topic, check_writable)


def check_store(settings: StorageSettings) -> Finding:
    """Check that the store can be reached and written."""

    def check_writable() -> str:
        with closing(store_for(settings)) as store:
            store.require_writable()
            free = store.free_bytes()
        if not store.keeps_arrays:
            return "null, which discards the results"
        return f"{store} can be written" + (f", and has {format_bytes(free)} free" if free else "")

    return try_check("store", check_writable)


def _check_stream_folder(topic: str, hop: Hop) -> Finding:
    """Check that the folder exists in which a file engine's receiver looks for its stream."""
    try:
        require_expanded(hop.folder, f"{hop.key}.path")
    except InputError as error:
        return gap_from_error(topic, error)
    if os.path.isdir(hop.folder.parent):  # noqa: PTH112  (never raises)
        return Finding(topic, "ok", f"{hop}, whose folder is there")
    remedy = f"start the {SENDING_ROLES[hop.key]}, on a file system that this machine sees"
    return Finding(topic, "note", f"{hop.folder.parent} is not there yet", remedy)
