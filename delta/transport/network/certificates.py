"""Turns a hop's shared secret into the TLS certificates of its two ends.

Python's `ssl` has no pre-shared keys before 3.13. So both ends derive the same two key pairs from
the secret, and each presents its own certificate and trusts only the other's.
"""

import hashlib
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

# All of these are part of the protocol, because both ends must make the very same certificates.
SCRYPT_COST = 2**16
SCRYPT_BLOCK_SIZE = 8  # With the cost, this makes each guess at a secret fill 64 MiB.
# A salt that a client chose would let any stranger make a sender run scrypt again.
SCRYPT_SALT = b"delta hop 2"
SEED_BYTES = 32
# No clock is so wrong that it falls outside these dates.
VALID_FROM = datetime(1950, 1, 1, tzinfo=UTC)
VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


class TlsContexts(NamedTuple):
    """The TLS settings for each end of a hop.

    The receiver dials, but is TLS's server. A server shows its certificate first, and guesses at
    the secret can be tested against a certificate. This way, the sender's open port shows one only
    to a client that has proved the secret.
    """

    sender: ssl.SSLContext
    receiver: ssl.SSLContext


class _Identity(NamedTuple):
    """One end's certificate and private key, as PEM."""

    certificate: bytes
    private_key: bytes


@lru_cache(maxsize=64)
def tls_contexts(secret: bytes) -> TlsContexts:
    """Return the TLS settings that follow from a secret. Only the first call for it is slow."""
    seeds = hashlib.scrypt(
        secret,
        salt=SCRYPT_SALT,
        n=SCRYPT_COST,
        r=SCRYPT_BLOCK_SIZE,
        p=1,
        maxmem=2**27,
        dklen=2 * SEED_BYTES,
    )
    # The two keys differ, so that an end does not accept its own messages sent back to it.
    sender = _identity("Delta sender", seeds[:SEED_BYTES])
    receiver = _identity("Delta receiver", seeds[SEED_BYTES:])
    contexts = TlsContexts(
        sender=_context(ssl.PROTOCOL_TLS_CLIENT, own=sender, peer=receiver),
        receiver=_context(ssl.PROTOCOL_TLS_SERVER, own=receiver, peer=sender),
    )
    contexts.receiver.num_tickets = 0  # Every connection proves the secret anew.
    return contexts


def _identity(common_name: str, seed: bytes) -> _Identity:
    """Return a key and its self-signed certificate. Ed25519 signs without random numbers."""
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(VALID_FROM)
        .not_valid_after(VALID_UNTIL)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, algorithm=None)
    )
    return _Identity(
        certificate.public_bytes(Encoding.PEM),
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    )


def _context(protocol: int, *, own: _Identity, peer: _Identity) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # The one trusted certificate identifies the peer.
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags = ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=peer.certificate.decode())
    with _as_path(own.certificate) as certificate, _as_path(own.private_key) as private_key:
        context.load_cert_chain(certificate, private_key)
    return context


@contextmanager
def _as_path(data: bytes) -> Iterator[str]:
    """Yield the path of a pipe that holds `data`. `ssl` wants a file, and a key stays off disks."""
    reader, writer = os.pipe()
    try:
        with os.fdopen(writer, "wb") as file:
            file.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
