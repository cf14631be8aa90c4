"""A role of this commit says the same bytes as one of release 0.1.0, so the two can talk."""

import json
import socket
from base64 import b64decode, b64encode

import msgspec
import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from tests.formats.internals import ControlMessage, decode_step, encode_step
from tests.formats.samples import FORMAT_1, SHOT, settings
from tests.support.processes import TIMEOUT_S, hop, wait_for


def recorded(name):
    lines = (FORMAT_1 / f"wire/{name}.jsonl").read_bytes().splitlines()
    return [pytest.param(line, id=json.loads(line)["type"]) for line in lines]


@pytest.mark.parametrize("data", recorded("control"))
def test_a_control_message_is_encoded_as_it_was(data):
    assert msgspec.json.encode(msgspec.json.decode(data, type=ControlMessage)) == data


@pytest.mark.parametrize("data", recorded("steps"))
def test_a_steps_message_is_encoded_as_it_was(data):
    assert encode_step(decode_step(data)) == data


@pytest.mark.slow
def test_a_generator_answers_the_releases_handshake(launch, folder):
    """The receiver's side is written out here: the framing, the keys, the proofs and the seal."""
    secret = launch.environment["DELTA_SECRET"] = "a secret for this test"
    transport = hop()
    generator = launch.role("generator", "ecei.json", *settings(transport=transport))

    def connect():
        assert generator.process.poll() is None, generator.log
        try:
            return socket.create_connection(("127.0.0.1", transport["params"]["Port"]), TIMEOUT_S)
        except ConnectionRefusedError:
            return None

    with wait_for(connect, "the generator") as connection, connection.makefile("rb") as answers:

        def ask(data):
            connection.sendall(len(data).to_bytes(4, "big") + data)
            return answers.read(int.from_bytes(answers.read(4), "big"))

        private = X25519PrivateKey.generate()
        ours = private.public_key().public_bytes_raw()
        challenge = ask(b'{"type":"hello","version":1,"key":"%s"}' % b64encode(ours))
        theirs = b64decode(json.loads(challenge)["key"])
        shared = private.exchange(X25519PublicKey.from_public_bytes(theirs))
        keys = HKDF(SHA256(), 160, ours + theirs, b"delta hop 1").derive(shared + secret.encode())

        proof = ask(b'{"type":"proof","proof":"%s"}' % b64encode(keys[:32]))
        assert proof == b'{"type":"proof","proof":"%s"}' % b64encode(keys[32:64])

        nonce = (1).to_bytes(12, "big")
        sealed = ask(AESGCM(keys[64:96]).encrypt(nonce, b'{"type":"inquiry"}', None))
        offer = json.loads(AESGCM(keys[96:128]).decrypt(nonce, sealed, None))
        assert offer == {"type": "offer", "shot": SHOT, "engine": "DataMan", "is_busy": False}
