from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture
def shared():
    """Return ../shared, or skip where it is absent. A file that it lacks fails the test."""
    if not SHARED.exists():
        pytest.skip("../shared, with the real measurements, is absent")
    return SHARED
