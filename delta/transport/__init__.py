"""A hop: ADIOS2 steps one way, acks the other. docs/stream.md describes the protocol."""

from collections.abc import Callable

from delta.config.settings import Hop
from delta.stop import Stop
from delta.transport.control import Ack
from delta.transport.receiver import FileReceiver, NetworkReceiver, Receiver
from delta.transport.sender import FileSender, NetworkSender, Sender

__all__ = ["Ack", "Receiver", "Sender", "open_receiver", "open_sender"]


def open_sender(
    hop: Hop, stop: Stop, shot: int | None, on_ack: Callable[[Ack], None] = lambda _: None
) -> Sender:
    """Refuses a hop that cannot work. Nothing connects before `connect`."""
    return (NetworkSender if hop.is_network else FileSender)(hop, stop, shot, on_ack)


def open_receiver(hop: Hop, stop: Stop, shot: int | None) -> Receiver:
    """Refuses a hop that cannot work. Nothing connects before `connect`."""
    return (NetworkReceiver if hop.is_network else FileReceiver)(hop, stop, shot)
