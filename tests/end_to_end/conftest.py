import pytest

from tests.support.processes import hop
from tests.support.records import noise_source


@pytest.fixture
def noise(tmp_path):
    """Return a config's `source` for eight chunks of noise, and its samples."""
    return noise_source(tmp_path)


@pytest.fixture
def configure(launch, noise):
    """Return a function that writes a config for the noise, over DataMan by default."""

    def write(name="shot.json", **settings):
        defaults = {"source": noise[0], "stft": {"nfft": 64}}
        if "transport" not in settings:
            defaults["transport"] = hop()
        return launch.config(name, **defaults | settings)

    return write
