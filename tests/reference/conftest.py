from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"


@pytest.fixture
def shared():
    if not (SHARED / "data").is_dir():
        pytest.skip("../shared, with the real measurements, is absent")
    return SHARED
