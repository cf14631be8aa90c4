"""Stream, with the test in the place of its sender process."""

import io
import os
from types import SimpleNamespace

import numpy as np
import pytest

import delta
from delta.live import stream as stream_module
from delta.live.ring import Ring
from delta.runtime.status_events import Ready, encode_event
from tests.support.live import CHUNK_BYTES, CHUNK_SIZE, HEADER, SAMPLES

N_SLOTS = 3


class StandInSender:
    """Takes the place of `spawn` and of the process that it returns, and maps the same ring."""

    def __init__(self):
        self.n_starts = 0
        self.exit_status = None

    def spawn(self, _command, pass_fds, **_):
        self.n_starts += 1
        self.ring = Ring(pass_fds[1])
        self.state = self.ring.state
        self.stdout = io.BytesIO(f"{encode_event(Ready(os.getpid()))}\n".encode())
        return self

    def poll(self):
        return self.exit_status

    def wait(self):
        return 0


@pytest.fixture
def sender(tmp_path, monkeypatch):
    sender = StandInSender()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(stream_module, "spawn", sender.spawn)
    return sender


def open_stream(**arguments):
    config = {
        "source": {"chunk_size": CHUNK_SIZE},
        "stft": {"nfft": 8, "overlap": 0.75},
    }
    buffer_mb = (N_SLOTS + 0.5) * CHUNK_BYTES / 1e6
    return delta.open_stream(config, 1e3, ["a", "b"], buffer_mb=buffer_mb, **arguments)


def test_a_write_into_a_full_ring_waits_for_each_slot_and_wraps_around(sender, monkeypatch):
    taken = []

    def free_one_slot(_seconds):
        index = sender.state.n_released
        assert sender.state.samples_written == (index + N_SLOTS) * CHUNK_SIZE
        taken.append(sender.ring.slots(HEADER)[index % N_SLOTS].copy())
        sender.state.n_released += 1

    monkeypatch.setattr(stream_module, "time", SimpleNamespace(sleep=free_one_slot))
    with open_stream() as stream:
        for block in np.split(SAMPLES[:, :95], [0, 1, 10, 27, 30, 84], axis=1):
            stream.write(block)
        assert stream.status.written == 9
    assert stream.status.written == 10
    assert np.hstack(taken).tolist() == SAMPLES[:, :70].tolist()


def test_wider_real_numbers_are_rounded_only_to_a_type_that_was_given(sender):
    with open_stream(dtype=np.float32) as stream:
        stream.write(np.zeros((2, 1)))
        assert sender.state.dtype == b"<f4"
    with open_stream() as stream:
        stream.write(np.zeros((2, 1), np.float32))
        with pytest.raises(delta.InputError, match="is float64 and the stream float32"):
            stream.write(np.zeros((2, 1)))
        assert sender.state.samples_written == 1
    with open_stream(dtype=np.int32) as stream, pytest.raises(delta.InputError, match="float32"):
        stream.write(np.zeros((2, 1), np.float32))


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (SystemExit(0), b""),
        (SystemExit(3), b"the producer failed: SystemExit: 3"),
        (ValueError("diverged"), b"the producer failed: ValueError: diverged"),
    ],
)
def test_an_exception_in_the_block_is_the_reason_for_the_end(sender, error, reason):
    with pytest.raises(type(error)), open_stream():
        raise error
    assert sender.state.is_closed
    assert sender.state.close_reason == reason


def test_closing_raises_for_lost_chunks_but_does_not_hide_the_producers_exception(sender):
    stream = open_stream()
    sender.state.n_lost = 2
    with pytest.raises(delta.DeltaError, match="lost 2 chunks"), stream:
        pass
    stream = open_stream()
    sender.state.n_lost = 2
    with pytest.raises(ZeroDivisionError), stream:
        raise ZeroDivisionError


def test_a_dead_sender_process_is_replaced_as_long_as_that_frees_slots(sender, monkeypatch):
    monkeypatch.setattr(stream_module, "WAIT_FOR_DISK_S", 0)
    with open_stream() as stream:
        sender.exit_status = -9
        for index in range(10):
            sender.state.n_released = 2 * index  # Only every second process frees any.
            stream.write(SAMPLES[:, : 2 * CHUNK_SIZE])
        assert sender.n_starts == 1 + 20
        with pytest.raises(delta.DeltaError, match="keeps ending, with status -9"):
            stream.write(SAMPLES)
