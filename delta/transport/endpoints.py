"""Chooses a hop's sender or receiver, by its engine."""

from delta.config.hops import Hop
from delta.runtime.stop import Stop
from delta.transport.files.bp_receiver import OneWayReceiver
from delta.transport.files.bp_sender import FileSender
from delta.transport.network.receiver import NetworkReceiver
from delta.transport.network.sender import NetworkSender
from delta.transport.receiver import Receiver
from delta.transport.sender import Sender

DEFAULT_WINDOW = 8


def open_sender(hop: Hop, stop: Stop, shot: int | None) -> Sender:
    """Refuses a hop that cannot work."""
    if hop.is_plain:
        from delta.transport.legacy.sender import PlainSender  # which needs h5py

        return PlainSender(hop, stop, shot)
    if hop.engine == "HDF5":
        from delta.transport.files.hdf5_sender import Hdf5Sender

        return Hdf5Sender(hop, stop, shot)
    return (NetworkSender if hop.is_network else FileSender)(hop, stop, shot)


def open_receiver(hop: Hop, stop: Stop, shot: int | None, window: int = DEFAULT_WINDOW) -> Receiver:
    """Refuses a hop that cannot work. The sender may be `window` chunks ahead of the acks."""
    if hop.engine == "HDF5":
        from delta.transport.files.hdf5_receiver import Hdf5Receiver  # which needs h5py

        return Hdf5Receiver(hop, stop, shot, window)
    has_control = hop.is_network and not hop.is_plain
    return (NetworkReceiver if has_control else OneWayReceiver)(hop, stop, shot, window)
