import pytest

from tests.formats.samples import FORMAT_1, copy_samples

pytest.register_assert_rewrite("tests.formats.expected")


@pytest.fixture
def folder(launch):
    """A copy of the samples, in the folder in which `launch` starts its commands."""
    return copy_samples(FORMAT_1, launch.folder)
