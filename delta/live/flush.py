"""The command `flush`, which sends the chunks that live producers have left in the spool."""

import logging
from contextlib import closing
from pathlib import Path

from delta.config.hops import hops
from delta.config.senders import require_one_sender
from delta.config.settings import Config
from delta.errors import InputError, StoreError
from delta.live.backlog import Backlog, find_spools, infer_end
from delta.model.formatting import format_chunk_count
from delta.runtime.files import remove_if_empty
from delta.runtime.stop import Stop
from delta.transport.endpoints import open_sender
from delta.transport.spool import Spool

log = logging.getLogger(__name__)


def flush(config: Config, stop: Stop) -> None:
    """Send every spooled stream of the config's shot, the oldest first, each as a separate run.

    A stream that is refused stays in the spool. The first refusal is raised after the last stream.
    """
    require_one_sender(config)
    folders = find_spools(config)
    if not folders and (others := find_spools(config, of_any_shot=True)):
        raise InputError(
            f"no stream of this shot waits in {config.spool.path}, but "
            f"{', '.join(folder.name for folder in others[:3])} do: give --shot N, or their config"
        )
    if not folders:
        log.info("nothing of this config's waits in %s", config.spool.path)
    refusals = []
    for folder in folders:
        try:
            _send_spool(folder, config, stop)
        except InputError as error:  # The receiver may be waiting for the rest of a later stream.
            stop.check()
            log.warning("%s is left as it is", folder)
            refusals.append(error)
    if refusals:
        raise refusals[0]


def _send_spool(folder: Path, config: Config, stop: Stop) -> None:
    """Send the stream in one spool folder, and then delete the folder."""
    with closing(Spool(folder, "spool.path")) as spool:
        if spool.header_damage:
            raise InputError(
                f"{spool.header_damage}, and no copy is intact: restore it, or delete {folder}"
            )
        if spool.header is None:  # Its sender process has delivered it in the meantime.
            return
        log.info("sending %s, which holds %s", folder, format_chunk_count(len(spool.chunks)))
        with (
            closing(
                Backlog(spool, spool.end or infer_end(spool), config if config.triage else None)
            ) as backlog,
            open_sender(hops(config)[0], stop, spool.header.shot) as sender,
        ):
            delivery = sender.deliver(backlog)
        spool.remove()
    remove_if_empty(folder.parent)
    log.info("sent %s", format_chunk_count(delivery.n_sent))
    if corrupt := (spool.corrupt | spool.vanished) - delivery.have:
        raise StoreError(
            f"{corrupt} had become corrupt or had vanished in {folder}: check that disk"
        )
    delivery.require_no_failure()
