"""Opens the sender or the receiver that the table of engines names for a hop."""

from collections.abc import Callable
from pkgutil import resolve_name

from delta.config.hops import Hop
from delta.runtime.stop import Stop
from delta.transport.helper_pool import HelperPool
from delta.transport.receiver import DEFAULT_POLICY, Receiver, ReceiverPolicy
from delta.transport.sender import Sender

DEFAULT_WINDOW = 8


def open_sender(
    hop: Hop,
    stop: Stop,
    shot: int | None,
    helper_pool: HelperPool | None = None,
    keep_waiting: Callable[[], bool] | None = None,
) -> Sender:
    """Open a hop's sending end, or raise InputError. `Sender` describes the arguments."""
    sender_class: type[Sender] = resolve_name(hop.spec.sender)
    return sender_class(hop, stop, shot, helper_pool, keep_waiting)


def open_receiver(
    hop: Hop,
    stop: Stop,
    shot: int | None,
    window: int = DEFAULT_WINDOW,
    policy: ReceiverPolicy = DEFAULT_POLICY,
) -> Receiver:
    """Open a hop's receiving end, or raise InputError. `Receiver` describes the arguments."""
    receiver_class: type[Receiver] = resolve_name(hop.spec.receiver)
    return receiver_class(hop, stop, shot, window, policy)
