from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from delta.config.hop_settings import HopSettings
from delta.config.hops import Hop
from tests.support.hops import Producer
from tests.support.parts import need_engine
from tests.support.processes import free_port


@pytest.fixture
def engine():
    return "DataMan"


@pytest.fixture
def hop(engine, tmp_path):
    need_engine(engine)
    return Hop("transport", HopSettings(engine=engine, path=str(tmp_path)), free_port())


@pytest.fixture
def producer():
    with closing(Producer(ThreadPoolExecutor(1))) as made:
        yield made
