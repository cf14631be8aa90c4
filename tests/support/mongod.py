"""A real MongoDB server for tests."""

from delta.bench.mongod import Mongod
from tests.support.parts import program
from tests.support.processes import free_port


def small_server(folder, *options):
    """Return a server on loopback with a small cache. It runs inside a `with` block."""
    cache = ["--wiredTigerCacheSizeGB", "0.25"]
    return Mongod(program("mongod"), folder, free_port(), *cache, *options)
