"""The only internal names of Delta that the tests in this folder use.

When a module moves, change the imports here. Nothing else in this folder should need to change.
"""

from delta.model.messages import decode as decode_step
from delta.model.messages import encode as encode_step
from delta.transport.network import control

__all__ = ["ControlMessage", "decode_step", "encode_step"]

ControlMessage = (
    control.Request
    | control.Inquiry
    | control.Offer
    | control.Welcome
    | control.FromSender
    | control.FromReceiver
)
