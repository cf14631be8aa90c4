"""Record a spool, the stream files, an archive and a journal of one small, known stream.

    python -m tests.formats.in_transit tests/formats/format_2/in_transit

No role is started, so the files hold no path. Replacing one would break their checksums.
"""

import sys
from contextlib import closing
from pathlib import Path

from msgspec.structs import replace

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from delta.config.loading import config_from
from delta.live.backlog import Backlog, record_length
from delta.model.chunkset import ChunkSet
from delta.model.messages import End
from delta.model.timebase import Span, Timebase
from delta.runtime.stop import Stop
from delta.sources.files.archive import write_archive
from delta.transport.endpoints import open_sender
from delta.transport.files.hdf5_folder import Receipt, StepFolder
from delta.transport.spool import Spool
from delta.watch.journal import Journal
from tests.support.live import CHUNK_SIZE, HEADER, chunk

ENGINES = ["BP4", "BP5", "HDF5"]
CHUNKS = ChunkSet.below(3)
END = End(3, 3 * CHUNK_SIZE)
RECEIPT = Receipt([(0, 1)], waiting=4)
SHOTS = {7: "0123456789abcdef"}


def hop_in(folder, engine):
    return Hop("transport", HopSettings(engine=engine, path=str(folder / engine)), 0)


def journal_in(folder):
    return Journal(config_from({"spool": {"path": "."}}, folder, may_be_live=True), "generator")


def fill(spool):
    spool.begin(HEADER)
    for index in CHUNKS:
        spool.put(chunk(index))
    record_length(spool, END.n_samples)
    spool.put_end(END)


def record(folder):
    for engine in ENGINES:
        with closing(Spool(folder / "spool", "spool.path")) as spool, closing(Stop()) as stop:
            fill(spool)
            with open_sender(hop_in(folder, engine), stop, HEADER.shot) as sender:
                sender.deliver(Backlog(spool, END))
    with closing(Spool(folder / "spool", "spool.path")) as spool:
        fill(spool)
    for profile in folder.rglob("profiling.json"):
        profile.unlink()
    StepFolder(hop_in(folder, "HDF5").folder).write_receipt(RECEIPT)
    recorded = replace(HEADER, timebase=Timebase(1e3, CHUNK_SIZE, [Span(0, END.n_samples, 0.0)]))
    write_archive(folder / "archive.h5", recorded, CHUNKS, lambda index: chunk(index).samples)
    journal_in(folder).write(SHOTS)


if __name__ == "__main__":
    record(Path(sys.argv[1]).absolute())
