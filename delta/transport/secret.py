"""A hop's shared secret, and the cipher for the steps that ADIOS2 carries outside TLS."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from delta.config.hop_settings import SECRET_VARIABLE
from delta.config.hops import Hop
from delta.runtime.credentials import Credential

MIN_LENGTH = 16
KEY_BYTES = 32
NONCE_BYTES = 12
TAG_BYTES = 16


class ForgeryError(Exception):
    """An encrypted message was changed on its way, or is out of order."""


def read_secret(hop: Hop) -> bytes | None:
    """Return the secret from the hop's `secret_file` or from the environment, or else None."""
    secret = Credential("secret", f"{hop.key}.secret_file", SECRET_VARIABLE, MIN_LENGTH)
    return secret.read(hop.settings.secret_file or None)


class Cipher:
    """AES-GCM encryption for the steps of one connection, which has a key of its own.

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
