"""The connections to an MDSplus server overlap, are dialled again, and check an ssh host's key."""

import asyncio
import os
import socket
import threading
from contextlib import closing, suppress

import asyncssh
import numpy as np
import pytest

import delta
from delta.errors import ServerError, StoppedError
from delta.sources import open_source
from delta.sources.mdsplus import segment_reader
from tests.support.mdsplus import SHOT, coil_source, read, write_coils
from tests.support.oracle import mixed_noise
from tests.support.parts import program
from tests.support.processes import wait_for
from tests.support.records import load

SAMPLES = mixed_noise(3, 8000).astype(np.float32)


@pytest.fixture
def opened(mdsip, tmp_path, stop, monkeypatch):
    """Return a function that opens a shot whose every segment is a request of its own."""
    monkeypatch.setattr(segment_reader, "REQUEST_BYTES", 2000)
    monkeypatch.setattr(segment_reader, "DISTANT_FACTOR", 1)
    write_coils(mdsip, SAMPLES, 500)

    def open_coils(**settings):
        config = load(tmp_path, shot=SHOT, source=coil_source(mdsip, SAMPLES, **settings))
        return open_source(config, stop)

    return open_coils


def test_requests_overlap(mdsip, opened):
    with opened(connections=3) as source:
        mdsip.may_answer.clear()
        reading = threading.Thread(target=source.read, args=(source.header.timebase.chunk(0),))
        reading.start()
        wait_for(lambda: len(mdsip.waiting) == 3, "three unanswered requests")
        mdsip.may_answer.set()
        reading.join()


def test_only_a_bounded_stretch_is_fetched_ahead(mdsip, opened):
    with opened(connections=1) as source:
        mdsip.requests = []
        source.expect(source.header.timebase)
        source.read(source.header.timebase.chunk(0))
        source.read(source.header.timebase.chunk(1))
    fetched = sum(request.count("data(_segment") for request in mdsip.requests)
    assert 12 <= fetched <= 14


def test_a_server_that_allows_one_connection_is_read_through_it(mdsip, tmp_path):
    mdsip.max_connections = 1
    write_coils(mdsip, SAMPLES)
    np.testing.assert_array_equal(read(tmp_path, coil_source(mdsip, SAMPLES))[1], SAMPLES)


def test_a_server_that_drops_is_dialled_again(mdsip, opened, caplog):
    chunks = []
    with opened() as source:
        for index, span in enumerate(source.header.timebase.chunks()):
            if index in (1, 5):
                mdsip.drop_connections()
            chunks.append(source.read(span))
    np.testing.assert_array_equal(np.hstack(chunks), SAMPLES)
    assert "dialling it again" in caplog.text


def test_a_server_that_stalls_is_dialled_again(mdsip, opened, caplog):
    def release():
        wait_for(lambda: "no answer within 0.5 s" in caplog.text, "the time limit")
        mdsip.may_answer.set()

    with opened(timeout_s=0.5) as source:
        mdsip.may_answer.clear()
        releasing = threading.Thread(target=release)
        releasing.start()
        np.testing.assert_array_equal(
            source.read(source.header.timebase.chunk(0)), SAMPLES[:, :1000]
        )
        releasing.join()


def test_a_server_that_stays_away_is_given_up(mdsip, opened):
    with opened(redial_s=0.2) as source:
        mdsip.max_connections = 0
        mdsip.drop_connections()
        with pytest.raises(ServerError, match=r"is lost .*start again once it is back"):
            source.read(source.header.timebase.chunk(0))


def test_a_stop_ends_the_wait_for_a_stalled_server(mdsip, opened, stop):
    with opened() as source:
        mdsip.may_answer.clear()
        stop.trip(StoppedError(2))
        with pytest.raises(StoppedError):
            source.read(source.header.timebase.chunk(0))


@pytest.mark.parametrize(
    ("is_listening", "cause"), [(False, "connection refused"), (True, "no answer within 0.2 s")]
)
def test_a_wrong_address_is_reported_at_the_first_try(is_listening, cause):
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        if is_listening:
            other.listen()
        source = {"server": f"127.0.0.1:{other.getsockname()[1]}", "tree": "A", "nodes": ["\\B"]}
        with pytest.raises(
            ServerError, match=rf"cannot be reached \({cause}\): check source.server"
        ):
            delta.open_shot(shot=1, timeout_s=0.2, **source)


class AnyUser(asyncssh.SSHServer):
    def begin_auth(self, username):
        return False


@pytest.fixture
def ssh_server(mdsip, tmp_path, monkeypatch):
    """Serve `mdsip` through ssh on loopback, and return its address, its host and its key."""

    async def bridge(process):
        reader, writer = await asyncio.open_connection(*mdsip.address.split(":"))
        await asyncio.gather(copy(process.stdin, writer), copy(reader, process.stdout))

    async def copy(reader, writer):
        with closing(writer), suppress(OSError, asyncssh.Error):
            while data := await reader.read(2**16):
                writer.write(data)

    async def listen():
        options = {"server_host_keys": [key], "process_factory": bridge, "encoding": None}
        return await asyncssh.create_server(AnyUser, "127.0.0.1", 0, **options)

    async def close():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    # The real client runs with this config, which would accept any host.
    (tmp_path / "config").write_text(
        f"UserKnownHostsFile {tmp_path}/known_hosts\nStrictHostKeyChecking no\n"
    )
    (wrapper := tmp_path / "ssh").write_text(
        f'#!/bin/sh\nexec {program("ssh")} -F {tmp_path}/config "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    key = asyncssh.generate_private_key("ssh-ed25519")
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(listen())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    port = server.get_port()
    yield f"ssh://user@127.0.0.1:{port}", f"[127.0.0.1]:{port} ", key
    asyncio.run_coroutine_threadsafe(close(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.mark.slow
def test_ssh_reads_only_from_a_host_whose_key_is_known(mdsip, ssh_server, tmp_path):
    address, host, key = ssh_server
    write_coils(mdsip, SAMPLES, 2000)
    source = coil_source(mdsip, SAMPLES) | {"server": address, "connections": 1}
    other = asyncssh.generate_private_key("ssh-ed25519")
    for known in ("", host + other.export_public_key().decode()):
        (tmp_path / "known_hosts").write_text(known)
        with pytest.raises(ServerError, match=r"Host key verification failed.*known_hosts"):
            read(tmp_path, source)
    (tmp_path / "known_hosts").write_text(host + key.export_public_key().decode())
    np.testing.assert_array_equal(read(tmp_path, source)[1], SAMPLES)
