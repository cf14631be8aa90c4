"""Recognises a stream of the original Delta by its identity, even behind a middleman."""

from delta.model.messages import Header

PLAIN_IDENTITY_PREFIX = "plain-"


def identifies_samples(header: Header) -> bool:
    """Return whether only these samples can have the header's identity.

    The original Delta's stream is identified by its attributes, which two recordings can share.
    """
    return not header.identity.startswith(PLAIN_IDENTITY_PREFIX)
