"""A sender's connections to several receivers that share its stream, each on a thread."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from pkgutil import resolve_name
from typing import NamedTuple, Self

from msgspec.structs import replace

from delta.config.hop_settings import MAX_RECEIVERS
from delta.config.hops import Hop
from delta.errors import PeerError
from delta.model.chunkset import ChunkSet
from delta.placement.affinity import AffinityGroup
from delta.runtime.stop import Stop, WakeEvent
from delta.transport.compression.packer import Packer
from delta.transport.network.listener import Listener, Peer
from delta.transport.network.sender_connection import SenderConnection
from delta.transport.network.streams import DataStreams
from delta.transport.outages import OutageError, ReconnectPolicy, ResyncError
from delta.transport.sender import ChunkSupplier, DeliveryStats
from delta.transport.shared_supplier import ReceiverView, SharedSupplier

log = logging.getLogger(__name__)


class _Served(NamedTuple):
    """A receiver that is being served. The result of `task` is its `left_to_others`."""

    peer: Peer
    view: ReceiverView
    delivery: DeliveryStats
    task: Future[ChunkSet | None]


class FanOut:
    """Serves receivers at the same time. It is a context manager, which one thread drives.

    The loss of a receiver is an outage of the hop only if no other is connected.

    Attributes
    ----------
    wakeups
        When one of these is ready, `poll` has work to do.
    """

    def __init__(
        self,
        hop: Hop,
        listener: Listener,
        affinity: AffinityGroup,
        supplier: ChunkSupplier,
        delivery: DeliveryStats,
        reconnect: ReconnectPolicy,
        stop: Stop,
    ) -> None:
        self._hop = hop
        self._listener = listener
        self._affinity = affinity
        self._shared = SharedSupplier(supplier)
        self._delivery = delivery
        self._reconnect = reconnect
        self._stop = Stop(stop)
        self._has_ended = WakeEvent()
        self.wakeups = self._has_ended, supplier.wakeup
        self._threads = ThreadPoolExecutor(MAX_RECEIVERS, "receiver")
        self._served: dict[int, _Served] = {}
        self._stopped: set[int] = set()  # These receivers have said that they will not be back.
        self._is_done = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._stop.trip(error or PeerError("another receiver has closed the stream"))
        self._threads.shutdown()
        for served in self._served.values():
            served.view.close()
            self._delivery.add(served.delivery)
        self._stop.close()
        self._has_ended.close()

    @property
    def is_idle(self) -> bool:
        """Whether no receiver is connected."""
        return not self._served

    def admit(self, peer: Peer) -> None:
        """Start to serve a receiver."""
        request = peer.request
        # The listener has dropped these. They must end first, to free their ports.
        for number, served in list(self._served.items()):
            if served.peer.link.lost.reason is not None or number == request.number:
                try:
                    self._conclude(number)
                except BaseException as error:
                    peer.link.close(error)
                    raise
        self._stopped.discard(request.number)
        view, delivery = ReceiverView(self._shared), DeliveryStats()
        task = self._threads.submit(self._serve, peer, view, delivery)
        task.add_done_callback(lambda _: self._has_ended.set())
        self._served[request.number] = _Served(peer, view, delivery, task)

    def poll(self) -> bool:
        """Act on what has happened, and return whether the whole stream is done."""
        self._has_ended.clear()
        self._shared.pass_on_wakeup()
        for number in [number for number, each in self._served.items() if each.task.done()]:
            self._conclude(number)
        return self._is_done

    def _serve(self, peer: Peer, view: ReceiverView, delivery: DeliveryStats) -> ChunkSet | None:
        request = peer.request
        hop = replace(self._hop, n_receivers=request.n_receivers, receiver_number=request.number)
        kind: type[DataStreams] = resolve_name(hop.spec.streams)
        with ExitStack() as resources:
            with ExitStack() as on_failure:
                on_failure.callback(peer.link.close)
                self._affinity.bind()
                streams = resources.enter_context(
                    closing(kind(hop, self._stop, self._affinity, None))
                )
                packer = resources.enter_context(closing(Packer(hop)))
                on_failure.pop_all()
            connection = SenderConnection(
                peer, self._listener, streams, packer, view, delivery, self._reconnect
            )
            connection.serve(self._stop)
        return connection.left_to_others

    def _conclude(self, number: int) -> None:
        """Wait for a connection's end, and raise its error unless the sender can go on."""
        peer, view, delivery, task = self._served.pop(number)
        error = task.exception()
        view.close()
        self._delivery.add(delivery)
        if error is None:
            others = task.result()
            self._is_done |= others is None
            self._shared.note_stored(delivery.have, others or ChunkSet())
        elif isinstance(error, PeerError) and not isinstance(error, OutageError):
            self._stopped.add(number)
            if self.is_idle and len(self._stopped) >= peer.request.n_receivers:
                raise error
        elif not isinstance(error, OutageError):
            raise error
        self._delivery.have = self._shared.stored
        # A receiver first connects only to read the header.
        is_lost = view.have is not None and error and not isinstance(error, ResyncError)
        if self.is_idle and (is_lost or self._reconnect.is_connected):
            self._reconnect.note_outage(error if is_lost else ResyncError("none has called again"))
        elif is_lost:
            log.warning(
                "lost receiver %d on %s (%s); others may take over", number, self._hop, error
            )
