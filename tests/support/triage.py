"""Noise with planted events, and the generator's ranking and rounding of a source."""

from contextlib import closing

import numpy as np

from delta.analysis.shot_plan import plan_shot
from delta.bench.inline import read_chunks
from delta.runtime.stop import Stop
from delta.sources import open_source
from delta.sources.factory import check_source
from delta.transport.compression.blosc import Compressor
from delta.triage.ranking import rank_shot
from delta.triage.rounding import Rounder
from tests.support.records import FS, array_source, load

N_CHANNELS = 16
N_CHUNKS = 20
CHUNK_SIZE = 2000
TIME_S = np.arange(N_CHUNKS * CHUNK_SIZE) / FS


def quiet_samples(seed=0):
    """Return white noise of deviation 1 about a level of 100, with a strong steady line."""
    noise = np.random.default_rng(seed).standard_normal((N_CHANNELS, len(TIME_S)))
    return (100 + noise + 10 * np.sin(2 * np.pi * 11_300 * TIME_S)).astype(np.float32)


def add_burst(samples, chunk, hz=31_000, amplitude=1.5, channels=slice(3, 8)):
    """Plant a tone of 3 ms in a chunk, and return the samples."""
    when = slice(chunk * CHUNK_SIZE + 700, chunk * CHUNK_SIZE + 1000)
    samples[channels, when] += amplitude * np.sin(2 * np.pi * hz * TIME_S[when])
    return samples


def ranking_of(folder, samples, triage=None, **settings):
    """Return the generator's ranking of these samples."""
    source = array_source(folder, samples, CHUNK_SIZE) | settings.pop("source", {})
    config = load(folder, source=source, triage=triage or {}, stft={"nfft": 128}, **settings)
    return rank_source(config)


def rank_source(config):
    """Return the generator's ranking of a config's source."""
    with (
        closing(Stop()) as stop,
        open_source(config) as source,
        check_source(config, source, stop) as checked,
    ):
        margin = plan_shot(config, checked.header, is_sender=True).margin
        return rank_shot(config, checked.header, margin, checked.read)


def round_source(config):
    """Return a lossy stream's header, and each chunk's samples as recorded and as received."""
    with (
        closing(Stop()) as stop,
        open_source(config) as source,
        check_source(config, source, stop) as checked,
        closing(Rounder(config, checked.header)) as rounder,
        closing(Compressor(config.placement.processor.compression)) as receiver,
    ):
        header = checked.header
        return header, [
            (exact.samples, receiver.decompress(header, rounder(exact)).samples)
            for exact in read_chunks(source)
        ]
