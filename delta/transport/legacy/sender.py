"""Writes the original Delta's stream, for a reader that uses ADIOS2 directly. Nothing is acked."""

import logging
import time
from contextlib import closing
from ipaddress import ip_address

import msgspec
import numpy as np

from delta.errors import InputError, LinkError, PeerError
from delta.model.chunkset import ChunkSet
from delta.model.messages import MAX_CHUNK_BYTES, End, Header
from delta.runtime.files import make_folder, require_writable_folder, sync_tree
from delta.transport import addresses
from delta.transport.adios.engine import Engine
from delta.transport.adios.pool import EnginePool
from delta.transport.legacy.commands import PLAIN_LAYOUT, PlainStep
from delta.transport.legacy.header import to_plain_metadata
from delta.transport.outages import OutageError
from delta.transport.sender import ChunkSupplier, Sender, wait_for_header

log = logging.getLogger(__name__)

MAX_QUEUED_BYTES = 10**9
POLL_INTERVAL_S = 0.05


class PlainSender(Sender):
    """The sender for `protocol: plain`, which writes each chunk as one variable of volts."""

    def _open(self) -> None:
        engines = EnginePool(self.hop, self._stop, self._affinity, self._helper_pool)
        self._engines = self._resources.enter_context(closing(engines))
        hop = self.hop
        if hop.key == "relay":
            raise InputError('the middleman cannot write protocol "plain": remove relay.protocol')
        if not hop.is_network:
            require_writable_folder(hop.folder.parent, f"{hop.key}.path")
            return
        if not (hop.settings.insecure or ip_address(addresses.resolve(hop)).is_loopback):
            raise InputError(
                f"{hop.key}.params.IPAddress {hop.address} is beyond loopback, and protocol "
                f'"plain" has no secret: set {hop.key}.insecure to true, or remove the protocol'
            )
        addresses.listen(hop).close()

    def _deliver(self, supplier: ChunkSupplier) -> None:
        header = wait_for_header(supplier, self._stop)
        name, variable, stream_attrs = to_plain_metadata(header)
        if 8 * len(header.channels) * header.timebase.chunk_size > MAX_CHUNK_BYTES:
            raise InputError(
                "a chunk of float64 volts would not fit a step: lower source.chunk_size"
            )
        file = None if self.hop.is_network else self.hop.folder.with_name(name)
        if file and file.exists():
            raise InputError(
                f"{file} holds an earlier stream: delete it, or change {self.hop.key}.path"
            )
        shape = (len(header.channels), header.timebase.chunk_size)
        description = PlainStep(variable, shape, stream_attrs)
        log.info("%s", f"writing {file}" if file else f"waiting for a reader on {self.hop}")
        try:
            with self._engines.acquire() as engine:
                if file:
                    make_folder(file.parent)
                engine.open(write=True, file=file, layout=PLAIN_LAYOUT)
                engine.await_reply(self._stop)
                supplier.resume(self.delivery.have)
                self._write_steps(engine, header, supplier, description)
                engine.close_stream(self._stop, self.hop.settings.redial_s)
            if file:
                sync_tree(file)
        except (OSError, OutageError) as error:
            raise LinkError(f"{file or self.hop} failed ({error}): send the shot again") from None

    def _write_steps(
        self, engine: Engine, header: Header, supplier: ChunkSupplier, description: PlainStep
    ) -> None:
        assert header.calibration
        shape = description.shape
        n_steps = 0
        while not isinstance(step := supplier.next(self.delivery.have), End):
            if step is None:
                self._stop.wait(seconds=supplier.due_in_s())
                continue
            index = step.chunk.index
            if step.samples.shape == shape:
                volts = np.multiply(step.samples, header.calibration.volts_per_count, dtype=float)
                # A step's number is its time, so one that could not be read must keep its place.
                fillers = [np.full(shape, np.nan)] * (index - n_steps)
                for samples in [*fillers, volts]:
                    self._await_queue_space(engine)
                    engine.start_put(
                        msgspec.json.encode(description), samples.ravel().view(np.uint8)
                    )
                    engine.await_reply(self._stop)
                n_steps = index + 1
                self.delivery.count(step, step)
            else:
                log.warning(
                    "the last %d samples are left out: a step is whole", step.chunk.n_samples
                )
            self.delivery.have |= ChunkSet.of(index)
            supplier.ack(index)

    def _await_queue_space(self, engine: Engine) -> None:
        """Wait while DataMan has too much queued, which only its helper's memory shows."""
        started = time.monotonic()
        limit_s = self.hop.settings.redial_s
        while self.hop.is_network and engine.resident_bytes() > MAX_QUEUED_BYTES:
            if limit_s is not None and time.monotonic() - started > limit_s:
                raise PeerError(f"the reader on {self.hop} takes no more steps: see its log")
            self._stop.wait(seconds=POLL_INTERVAL_S)
