"""Writes shots to the `mdsip` fixture's server, and reads them as a source."""

from itertools import pairwise

import h5py
import numpy as np

from delta.bench.mdsip.trees import Signal
from delta.sources import open_source
from tests.support.records import FS, load

SHOT = 35123


def nodes_of(samples):
    return [f"\\MC1T{row + 1:02}" for row in range(len(samples))]


def write_segments(pulse, samples, edges, *, start_s=0.0, fs=FS, nodes=None, times=None, **units):
    """Append the samples between each two edges, as a segment of each node."""
    times = start_s + np.arange(samples.shape[1]) / fs if times is None else times
    for first, stop in pairwise(edges):
        for node, row in zip(nodes or nodes_of(samples), samples, strict=True):
            pulse.append(node, Signal(row[first:stop], times[first:stop], **units))


def write_coils(server, samples, segment=None, shot=SHOT, *, times=None, **units):
    """Write a shot of the tree KSTAR, whole or in segments of one length, and return its pulse."""
    pulse = server.trees.create_pulse("KSTAR", shot)
    n_samples = samples.shape[1]
    times = np.arange(n_samples) / FS if times is None else times
    if segment:
        edges = [*range(0, n_samples, segment), n_samples]
        write_segments(pulse, samples, edges, times=times, **units)
    else:
        for node, row in zip(nodes_of(samples), samples, strict=True):
            pulse.put(node, Signal(row, times, **units))
    return pulse


def coil_source(server, samples, **settings):
    """Return a config's `source` for what `write_coils` writes."""
    source = {"kind": "mdsplus", "server": server.address, "tree": "KSTAR", "chunk_size": 1000}
    return source | {"nodes": nodes_of(samples)} | settings


def write_ecei(server, shot_file, names, start_s, shot=22289, segment=7000):
    """Copy these channels of a simulated file to the tree ECEI, and return them in V."""
    pulse = server.trees.create_pulse("ECEI", shot)
    with h5py.File(shot_file) as file:
        volts = np.array([file[f"ECEI/ECEI_GT{name}/Voltage"][:] for name in names]) * 1e-4
        attrs = dict(file["ECEI"].attrs)
    pulse.put("\\ECEI::TOP:ECEI_I_TF", np.float32(np.ravel(attrs["TFcurrent"])[0]))
    pulse.put("\\ECEI::TOP.ECEI_GT:GT_MODE", np.int32(2))
    for key in ("LoFreq", "LensFocus", "LensZoom"):
        pulse.put(f"\\ECEI::TOP.ECEI_GT:GT_{key.upper()}", np.float32(np.ravel(attrs[key])[0]))
    nodes = [f"\\ECEI_GT{name}:FOO" for name in names]
    edges = [*range(0, volts.shape[1], segment), volts.shape[1]]
    write_segments(pulse, volts, edges, start_s=start_s, fs=5e5, nodes=nodes)
    return volts


def read(folder, source, shot=SHOT):
    """Return the header of a source, and all its samples."""
    with open_source(load(folder, shot=shot, source=source, stft={"nfft": 64})) as opened:
        opened.expect(opened.header.timebase)
        return opened.header, np.hstack([*map(opened.read, opened.header.timebase.chunks())])
