"""Writes a stream file. A chunk counts as acked once it is on the disk."""

import logging
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec

from delta import messages
from delta.chunkset import NO_CHUNKS, ChunkSet
from delta.errors import InputError, LinkError, describe
from delta.files import (
    locked,
    make_folder,
    require_writable_folder,
    sweep,
    sync_tree,
    write_durably,
)
from delta.messages import Chunk, End, Header, MalformedError, Message, Parcel
from delta.transport.engine import Engine, KilledError
from delta.transport.outages import OutageError
from delta.transport.sender import Delivery, Sender, Supply, header_of
from delta.transport.stream_file import (
    MANIFEST,
    Manifest,
    read_manifest,
    read_segment,
    segment_path,
)

log = logging.getLogger(__name__)

BEAT_EVERY_S = 0.5


class FileSender(Sender):
    def _claim(self) -> None:
        file = self.hop.file
        require_writable_folder(file, f"{self.hop.key}.path")
        if read_manifest(self.hop.file) is None and any(file.glob("[!.]*")):
            raise self._in_the_way()

    def deliver(self, supply: Supply) -> Delivery:
        header = header_of(supply, self._stop)  # first, so that a wait given up leaves no file
        try:
            make_folder(self.hop.file)
            with locked(self.hop.file, f"end that sender, or change {self.hop.key}.path"):
                while not self._try_a_segment(header, supply):
                    self.patience.check()
        except (OSError, OutageError) as error:
            raise LinkError(
                f"cannot write {self.hop.file} ({error}): check the disk, and start again"
            ) from None
        finally:
            supply.pause()
        return self.delivery

    def _try_a_segment(self, header: Header, supply: Supply) -> bool:
        try:
            self._add_segment(header, supply)
        except KilledError as error:
            self.patience.lose(error)
            return False
        return True

    def _add_segment(self, header: Header, supply: Supply) -> None:
        sweep(self.hop.file)
        number = (read_manifest(self.hop.file) or Manifest()).n_segments
        has_end = self._take_stock(header, number)
        supply.resume(self.delivery.have)
        wanted = messages.due(header, None)
        if has_end and wanted is not None and not wanted - self.delivery.have:
            log.info("%s holds the whole stream already", self.hop.file)
            return
        self._write_manifest(number)
        if number:  # a sender that was killed may have begun it
            shutil.rmtree(segment_path(self.hop.file, number), ignore_errors=True)
        with self._engines.fresh() as engine:
            engine.open(write=True, file=segment_path(self.hop.file, number))
            engine.reply(self._stop)
            self._write(engine, header)
            with self._beating(number + 1):
                self._write_chunks(engine, supply)
                engine.close_stream()
                sync_tree(self.hop.file)

    def _take_stock(self, header: Header, n_segments: int) -> bool:
        """Finds the sound chunks that earlier senders wrote, and whether one wrote the end."""
        has_end, self.delivery.have = False, NO_CHUNKS
        for number in range(n_segments):
            try:
                segment = segment_path(self.hop.file, number)
                for step in filter(None, read_segment(self._engines, segment, self._stop, _yes)):
                    match step[0]:
                        case Header(identity=identity) if identity != header.identity:
                            raise self._in_the_way()
                        case Chunk() as chunk if Parcel.unpack(header, chunk, step[1]):
                            self.delivery.have |= ChunkSet.of(chunk.index)
                        case End():
                            has_end = number == n_segments - 1
            except (OutageError, MalformedError) as error:
                log.warning("the rest of %s is written again: %s", self.hop.file, error)
        return has_end

    def _write_chunks(self, engine: Engine, supply: Supply) -> None:
        while not isinstance(step := supply.next(self.delivery.have), End):
            if step is None:
                self._stop.wait(supply.news, seconds=supply.due_in_s())
                supply.news.hush()
                continue
            self._stop.check()
            self._write(engine, step.chunk, step)
            self.delivery.count(step)
            self.delivery.have |= ChunkSet.of(step.chunk.index)
            self.patience.regain()
            supply.ack(step.chunk.index)
        self._write(engine, step)

    def _write(self, engine: Engine, message: Message, parcel: Parcel | None = None) -> None:
        engine.start_put(messages.encode(message), parcel)
        engine.reply(None)
        sync_tree(self.hop.file)  # ADIOS2 never does

    @contextmanager
    def _beating(self, n_segments: int) -> Iterator[None]:
        """Lets a receiver on any machine tell a pause from a death."""
        leaving, last_words = threading.Event(), None

        def beat() -> None:
            while not leaving.wait(BEAT_EVERY_S):
                with suppress(OSError):  # the next step meets the same fault, and reports it
                    self._write_manifest(n_segments)

        self._write_manifest(n_segments)
        heart = threading.Thread(target=beat, name="heartbeat")
        heart.start()
        try:
            yield
        except BaseException as error:
            last_words = describe(error)
            raise
        finally:
            leaving.set()
            heart.join()
            with suppress(OSError):
                self._write_manifest(n_segments, last_words)

    def _write_manifest(self, n_segments: int, last_words: str | None = None) -> None:
        manifest = Manifest(n_segments, time.time(), last_words)
        write_durably(self.hop.file / MANIFEST, msgspec.json.encode(manifest))

    def _in_the_way(self) -> InputError:
        return InputError(
            f"{self.hop.file} holds another stream: delete it, or change {self.hop.key}.path"
        )


def _yes() -> bool:
    return True
