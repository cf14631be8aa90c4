"""What a role of this commit says to one of release 0.1.0, and to one of stream version 2."""

import hashlib
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import msgspec
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.formats.internals import ControlMessage, decode_step, encode_step
from tests.formats.samples import FORMAT_1, SHOT, settings
from tests.support.processes import TIMEOUT_S, hop, wait_for

SECRET = "a secret for this test"
# TLS has taken the place of these.
OLD_HANDSHAKE = ("hello", "challenge", "proof")
# This is what a sender of release 0.1.0 answers to a newer receiver.
OLD_REFUSAL = (
    b'{"type":"abort","reason":"stream version 2 was asked for, and it sends 1: '
    b'install one release of Delta at both ends","kind":"refused"}'
)


def recorded_lines(name):
    return (FORMAT_1 / f"wire/{name}.jsonl").read_bytes().splitlines()


def recorded(name):
    kinds = {line: json.loads(line)["type"] for line in recorded_lines(name)}
    return [
        pytest.param(line, id=kind) for line, kind in kinds.items() if kind not in OLD_HANDSHAKE
    ]


def send(connection, data):
    connection.sendall(len(data).to_bytes(4, "big") + data)


def receive(connection):
    size = int.from_bytes(connection.recv(4), "big")
    return json.loads(connection.recv(size))


def connect(generator, transport):
    def try_once():
        assert generator.process.poll() is None, generator.log
        try:
            return socket.create_connection(("127.0.0.1", transport["params"]["Port"]), TIMEOUT_S)
        except ConnectionRefusedError:
            return None

    return wait_for(try_once, "the generator")


def certificate_and_key(common_name, seed):
    key = Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name.from_rfc4514_string(f"CN={common_name}")
    dates = datetime(1950, 1, 1), datetime(9999, 12, 31)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    certificate = builder.add_extension(x509.BasicConstraints(False, None), True).sign(key, None)
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem), key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


@pytest.mark.parametrize("data", recorded("control"))
def test_a_control_message_is_encoded_as_it_was(data):
    encoded = msgspec.json.encode(msgspec.json.decode(data, type=ControlMessage))
    for added in b',"n_receivers":1,"number":0', b',"others":null', b',"reach":0':
        encoded = encoded.replace(added, b"")
    assert encoded == data


@pytest.mark.parametrize("data", recorded("steps"))
def test_a_steps_message_is_encoded_as_it_was(data):
    added_to_header = b',"checksums":[],"digest":"","remarks":[],"units":{}'
    added_to_header += b',"ranking":null,"rounding":null'
    assert encode_step(decode_step(data)).replace(added_to_header, b"") == data


@pytest.mark.parametrize("has_secret", [False, True])
def test_an_old_receiver_is_told_to_upgrade_and_a_new_one_is_served(launch, folder, has_secret):
    """The new receiver is written out here, as docs/stream.md describes it."""
    if has_secret:
        launch.environment["DELTA_SECRET"] = SECRET
    transport = hop()
    generator = launch.role("generator", "ecei.json", *settings(transport=transport))

    # A request, `--watch` and `doctor` all begin with one of these.
    hellos = [line for line in recorded_lines("control") if b'"hello"' in line]
    assert len(hellos) == 2
    for hello in hellos:
        with connect(generator, transport) as connection:
            send(connection, hello)
            abort = receive(connection)
        assert (abort["type"], abort["kind"]) == ("abort", "refused")
        assert abort["reason"].endswith("upgrade Delta at the receiver")
    assert "upgrade Delta at the receiver" in generator.log

    with connect(generator, transport) as connection:
        hello = {"type": "hello", "version": 2, "has_secret": has_secret}
        send(connection, json.dumps(hello).encode())
        assert receive(connection) == hello
        with start_tls(connection, folder) if has_secret else connection as connection:
            send(connection, b'{"type":"inquiry"}')
            offer = receive(connection)
    assert offer == {"type": "offer", "shot": SHOT, "engine": "DataMan", "is_busy": False}


def start_tls(connection, folder):
    seeds = hashlib.scrypt(SECRET.encode(), salt=b"delta hop 2", n=2**16, r=8, p=1, maxmem=2**27)
    (folder / "own.pem").write_bytes(b"".join(certificate_and_key("Delta receiver", seeds[32:])))
    senders_certificate, _ = certificate_and_key("Delta sender", seeds[:32])
    context = ssl.create_default_context(
        ssl.Purpose.CLIENT_AUTH, cadata=senders_certificate.decode()
    )
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_cert_chain(folder / "own.pem")
    connection = context.wrap_socket(connection, server_side=True)
    assert connection.version() == "TLSv1.3"
    return connection


@pytest.mark.parametrize(
    ("command", "has_secret", "status"), [("processor", False, 2), ("doctor", True, 1)]
)
def test_an_old_sender_is_named(launch, folder, command, has_secret, status):
    def refuse():
        with server.accept()[0] as connection:
            hello = receive(connection)
            send(connection, OLD_REFUSAL)
        return hello

    if has_secret:
        launch.environment["DELTA_SECRET"] = SECRET
    transport = hop()
    words = ["--config", "ecei.json", *settings(transport=transport)]
    words += ["--role", "processor"] if command == "doctor" else []
    with (
        socket.create_server(("127.0.0.1", transport["params"]["Port"])) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        server.settimeout(TIMEOUT_S)
        refusing = pool.submit(refuse)
        role = launch.delta(command, *words)
        assert role.process.wait(TIMEOUT_S) == status, role.log
    assert "upgrade Delta at the sender" in " ".join((role.out + role.log).split())
    # The old sender finds the version where it looks for it, and so names it in its own log.
    assert refusing.result().items() >= {"type": "hello", "version": 2}.items()
