"""A hop's shared secret, and the keys that each connection makes from it."""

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

SHORTEST, LONGEST = 16, 4096
KEY_BYTES, NONCE_BYTES, TAG_BYTES = 32, 12, 16
HOW_TO_MAKE = "make one with `openssl rand -hex 32`"


class ForgeryError(Exception):
    """Something was changed on its way, or is out of order."""


def read_secret(hop: Hop) -> bytes | None:
    file = hop.settings.secret_file
    if file:
        where, secret = f"{hop.key}.secret_file {file}", _read(Path(file), hop)
    elif SECRET_VARIABLE in os.environ:
        where, secret = SECRET_VARIABLE, os.fsencode(os.environ[SECRET_VARIABLE])
    else:
        return None
    if not SHORTEST <= len(secret.strip()) <= LONGEST:
        raise InputError(f"{where} must hold {SHORTEST} to {LONGEST} characters: {HOW_TO_MAKE}")
    return secret.strip()


def _read(path: Path, hop: Hop) -> bytes:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_mode & stat.S_IROTH:
                log.warning("everyone here can read %s: chmod 600 it", path)
            return file.read(2 * LONGEST)
    except OSError as error:
        # Not the path, in case that is the secret itself.
        raise InputError(
            f"{hop.key}.secret_file cannot be read ({error.strerror}): "
            f"give the path of a file that holds the secret; {HOW_TO_MAKE}"
        ) from None


class Cipher:
    """One direction of one connection. The nonce counts, so nothing can be replayed or dropped."""

    def __init__(self, key: bytes) -> None:
        self._aes, self._count = AESGCM(key), 0

    def seal(self, data: bytes) -> bytes:
        return self._aes.encrypt(self._nonce(), data, None)

    def seal_into(self, data: memoryview, room: memoryview) -> int:
        return self._aes.encrypt_into(self._nonce(), data, None, room[: len(data) + TAG_BYTES])

    def open(self, data: bytes | bytearray) -> bytes:
        plain = bytearray(len(data))
        return bytes(plain[: self.open_into(memoryview(data), memoryview(plain))])

    def open_into(self, data: memoryview, room: memoryview) -> int:
        if len(data) < TAG_BYTES:
            raise ForgeryError
        try:
            return self._aes.decrypt_into(self._nonce(), data, None, room[: len(data) - TAG_BYTES])
        except InvalidTag:
            raise ForgeryError from None

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(NONCE_BYTES)


@dataclass(frozen=True)
class Keys:
    receivers_proof: bytes
    senders_proof: bytes
    to_sender: Cipher
    to_receiver: Cipher
    steps: Cipher


class Agreement:
    """One end's part in making fresh keys, which need both the secret and this exchange."""

    def __init__(self, secret: bytes) -> None:
        self._secret, self._private = secret, X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()

    def keys(self, *, receivers: bytes, senders: bytes) -> Keys:
        theirs = senders if receivers == self.public else receivers
        try:
            shared = self._private.exchange(X25519PublicKey.from_public_bytes(theirs))
        except ValueError:
            raise ForgeryError from None
        derive = HKDF(SHA256(), 5 * KEY_BYTES, receivers + senders, b"delta hop 1").derive
        inputs = derive(shared + self._secret)
        parts = [inputs[at : at + KEY_BYTES] for at in range(0, len(inputs), KEY_BYTES)]
        return Keys(parts[0], parts[1], *map(Cipher, parts[2:]))
