"""The sender of the network engines. It serves receivers in turn, until one has everything."""

import logging
from contextlib import closing
from pkgutil import resolve_name

from msgspec.structs import replace

from delta.model import messages
from delta.transport.network.fan_out import FanOut
from delta.transport.network.listener import Listener, Peer
from delta.transport.network.sender_connection import POLL_INTERVAL_S, SenderConnection
from delta.transport.network.streams import DataStreams
from delta.transport.outages import (
    GaveUpError,
    OutageError,
    PeerLeftError,
)
from delta.transport.sender import ChunkSupplier, Sender

log = logging.getLogger(__name__)


class NetworkSender(Sender):
    """The sender of the engines DataMan, SST and TCP. It listens, and the receiver connects."""

    def _open(self) -> None:
        kind: type[DataStreams] = resolve_name(self.hop.spec.streams)
        streams = kind(
            replace(self.hop, n_receivers=1, receiver_number=0),
            self._stop,
            self._affinity,
            self._helper_pool,
        )
        self._streams = self._resources.enter_context(closing(streams))
        self._listener = self._resources.enter_context(closing(Listener(self.hop, self._shot)))
        if self.hop.spec.listens_everywhere and not self.hop.settings.insecure:
            log.warning(
                "%s listens on every interface of both ends, whatever IPAddress says: use it "
                "behind a firewall, and set %s.insecure to true to hear no more of this",
                self.hop.engine,
                self.hop.key,
            )

    def _deliver(self, supplier: ChunkSupplier) -> None:
        log.info("waiting for a receiver on %s", self.hop)
        while True:
            self._streams.ensure_ready()
            while not (peer := self._listener.next_peer(self._stop, POLL_INTERVAL_S)):
                if not self._should_wait(supplier):
                    return
            if peer.request.n_receivers > 1:
                self._serve_several(peer, supplier)
                return
            try:
                SenderConnection(
                    peer,
                    self._listener,
                    self._streams,
                    self._packer,
                    supplier,
                    self.delivery,
                    self.reconnect,
                ).serve(self._stop)
            except OutageError as outage:
                if isinstance(outage, PeerLeftError) and not self.reconnect.has_connected:
                    log.warning("a receiver left before it took a chunk: %s", outage)
                else:
                    self.reconnect.note_outage(outage)
            else:
                return

    def _serve_several(self, first: Peer, supplier: ChunkSupplier) -> None:
        """Serve receivers at the same time, until one says that the whole stream is done."""
        peer: Peer | None = first
        fan_out = FanOut(
            self.hop,
            self._listener,
            self._affinity,
            supplier,
            self.delivery,
            self.reconnect,
            self._stop,
        )
        with fan_out:
            while True:
                if peer:
                    fan_out.admit(peer)
                if fan_out.poll() or (fan_out.is_idle and not self._should_wait(supplier)):
                    return
                peer = self._listener.next_peer(self._stop, POLL_INTERVAL_S, *fan_out.wakeups)

    def _should_wait(self, supplier: ChunkSupplier) -> bool:
        """Return whether to go on waiting for a receiver, or raise the error that ends the wait."""
        self.on_wanted(self._listener.take_wanted())
        try:
            self.reconnect.check()
        except GaveUpError:
            if self._is_all_acked(supplier):  # Only the receiver's last message was lost.
                return False
            raise
        return True

    def _is_all_acked(self, supplier: ChunkSupplier) -> bool:
        wanted = messages.expected_chunks(supplier.header, None) if supplier.header else None
        return wanted is not None and not wanted - self.delivery.have
