"""A complete source kind in one module, which needs no file."""

from delta.model.channels import Channels
from delta.model.messages import Header
from delta.model.timebase import Span, Timebase
from delta.sources.base import Source, stream_dtype
from tests.support.oracle import mixed_noise


class NoiseSource(Source):
    """Three channels of correlated noise, with as many samples as `source.options` asks for."""

    def _open(self, settings, shot):
        n_samples = settings.options["n_samples"]
        channels = Channels.in_a_line(["0", "1", "2"], None, None)
        rows = channels.select(settings.channels, "source.channels")
        self._samples = mixed_noise(3, n_samples)[rows]
        return Header(
            shot=shot,
            source=self.name,
            channels=channels.subset(rows),
            timebase=Timebase(settings.fs, settings.chunk_size, [Span(0, n_samples, 0.0)]),
            dtype=stream_dtype(self._samples.dtype),
        )

    def _read(self, first, out):
        out[...] = self._samples[:, first : first + out.shape[1]]
