"""A live producer that waits at the gate. Its arguments are its config and its name as a sender."""

import sys
import time

import numpy as np
from gate_hooks import CHUNK_SIZE, POLL_INTERVAL_S, first_held, gate_file

import delta

BUFFERED_CHUNKS = 8


def main(config, sender):
    samples = np.load(f"shot{sender}.npy")
    first = 3 if sender == "B" else 0
    samples = samples[first : 3 if sender == "A" else None]
    with delta.open_stream(
        config,
        fs=1e5,
        channels=[str(first + row) for row in range(len(samples))],
        sender=sender or None,
        buffer_mb=BUFFERED_CHUNKS * samples[:, :CHUNK_SIZE].nbytes / 1e6,
        linger_s=None,
    ) as stream:
        for index, chunk in enumerate(np.hsplit(samples, samples.shape[1] // CHUNK_SIZE)):
            while index >= first_held("generators"):
                time.sleep(POLL_INTERVAL_S)
            stream.write(chunk)
            print(index, flush=True)
            gate_file(f"sent-{index}").touch()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except delta.DeltaError as error:
        sys.exit(f"error: {error}")
