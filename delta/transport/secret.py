"""A hop's shared secret, and the encryption keys that each connection derives from it."""

import logging
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from delta.config.hop_settings import SECRET_VARIABLE
from delta.config.hops import Hop
from delta.errors import InputError

log = logging.getLogger(__name__)

MIN_LENGTH = 16
MAX_LENGTH = 4096
KEY_BYTES = 32
NONCE_BYTES = 12
TAG_BYTES = 16
HOW_TO_MAKE = "make one with `openssl rand -hex 32`"


class ForgeryError(Exception):
    """An encrypted message was changed on its way, or is out of order."""


def read_secret(hop: Hop) -> bytes | None:
    """Return the secret from the hop's `secret_file` or from the environment, or else None."""
    file = hop.settings.secret_file
    if file:
        where = f"{hop.key}.secret_file {file}"
        secret = _read_file(Path(file), hop)
    elif SECRET_VARIABLE in os.environ:
        where = SECRET_VARIABLE
        secret = os.fsencode(os.environ[SECRET_VARIABLE])
    else:
        return None
    if not MIN_LENGTH <= len(secret.strip()) <= MAX_LENGTH:
        raise InputError(
            f"{where} must hold {MIN_LENGTH} to {MAX_LENGTH} characters: {HOW_TO_MAKE}"
        )
    return secret.strip()


def _read_file(path: Path, hop: Hop) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_mode & stat.S_IROTH:
                log.warning("everyone here can read %s: chmod 600 it", path)
            return file.read(2 * MAX_LENGTH)
    except OSError as error:
        # The message leaves out the path, in case the user gave the secret itself there.
        raise InputError(
            f"{hop.key}.secret_file cannot be read ({error.strerror}): "
            f"give the path of a file that holds the secret; {HOW_TO_MAKE}"
        ) from None


class Cipher:
    """AES-GCM encryption for one direction of one connection.

    The nonce is a counter, so no message can be replayed or dropped unnoticed.
    """

    def __init__(self, key: bytes) -> None:
        self._aes = AESGCM(key)
        self._count = 0

    def encrypt(self, data: bytes) -> bytes:
        """Return the next message, encrypted and followed by its authentication tag."""
        return self._aes.encrypt(self._next_nonce(), data, None)

    def encrypt_into(self, data: memoryview, out: memoryview) -> int:
        """Encrypt the next message into `out`, and return the number of bytes written."""
        return self._aes.encrypt_into(self._next_nonce(), data, None, out[: len(data) + TAG_BYTES])

    def decrypt(self, data: bytes | bytearray) -> bytes:
        """Return the next message decrypted, or raise ForgeryError."""
        plain = bytearray(len(data))
        return bytes(plain[: self.decrypt_into(memoryview(data), memoryview(plain))])

    def decrypt_into(self, data: memoryview, out: memoryview) -> int:
        """Decrypt the next message into `out` and return its length, or raise ForgeryError."""
        if len(data) < TAG_BYTES:
            raise ForgeryError
        try:
            return self._aes.decrypt_into(
                self._next_nonce(), data, None, out[: len(data) - TAG_BYTES]
            )
        except InvalidTag:
            raise ForgeryError from None

    def _next_nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(NONCE_BYTES)


@dataclass(frozen=True)
class SessionKeys:
    """One connection's proofs of the secret, and its ciphers for control messages and steps."""

    receiver_proof: bytes
    sender_proof: bytes
    to_sender: Cipher
    to_receiver: Cipher
    step_cipher: Cipher


class KeyExchange:
    """One end of an X25519 key exchange, whose keys also depend on the shared secret."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()

    def derive_keys(self, *, receiver_key: bytes, sender_key: bytes) -> SessionKeys:
        """Derive a connection's keys from the public keys of its two ends."""
        peer_key = sender_key if receiver_key == self.public else receiver_key
        try:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(peer_key))
        except ValueError:
            raise ForgeryError from None
        derive = HKDF(SHA256(), 5 * KEY_BYTES, receiver_key + sender_key, b"delta hop 1").derive
        material = derive(shared + self._secret)
        parts = [
            material[start : start + KEY_BYTES] for start in range(0, len(material), KEY_BYTES)
        ]
        return SessionKeys(parts[0], parts[1], *map(Cipher, parts[2:]))
