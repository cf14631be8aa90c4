import pytest

from tests.support.processes import hop
from tests.support.records import noise_source


@pytest.fixture
def noise(tmp_path):
    return noise_source(tmp_path)


@pytest.fixture
def configure(launch, noise):
    """Writes a config for eight small chunks of noise, over DataMan unless told otherwise."""

    def write(name="shot.json", **settings):
        defaults = {"source": noise[0], "stft": {"nfft": 64}}
        if "transport" not in settings:
            defaults["transport"] = hop()
        return launch.config(name, **defaults | settings)

    return write
