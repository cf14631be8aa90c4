"""Real MongoDB servers for tests."""

from contextlib import ExitStack, contextmanager, suppress

import pymongo

from delta.bench.mongod import Mongod
from tests.support.parts import program
from tests.support.processes import free_port, wait_for


def small_server(folder, *options):
    """Return a server on loopback with a small cache. It runs inside a `with` block."""
    cache = ["--wiredTigerCacheSizeGB", "0.25"]
    return Mongod(program("mongod"), folder, free_port(), *cache, *options)


@contextmanager
def replica_set(folder):
    """Yield three servers, of which the first is the primary, and the URI of a database on them.

    The primary never steps down for being slow. Only `elect` brings about an election, so a busy
    machine cannot, and no test waits for a time-out.
    """
    with ExitStack() as stack:
        servers = []
        for name in "abc":
            (folder / name).mkdir()
            options = "--replSet", "test", "--oplogSize", "50"
            options += "--setParameter", "enableTestCommands=1"
            servers.append(stack.enter_context(small_server(folder / name, *options)))
        hosts = [f"127.0.0.1:{server.port}" for server in servers]
        config = {
            "_id": "test",
            "members": [{"_id": number, "host": host} for number, host in enumerate(hosts)],
            "settings": {"electionTimeoutMillis": 600_000, "heartbeatIntervalMillis": 200},
        }
        ask(servers[0], "replSetInitiate", config)
        for server in servers[1:]:
            wait_for(lambda s=server: ask(s, "isMaster")["secondary"], "a member to join")
        elect(servers[:1])
        yield servers, f"mongodb://{','.join(hosts)}/shots?replicaSet=test"


def ask(server, *words, **fields):
    """Run an administrative command on one member of a replica set, and return the answer."""
    with pymongo.MongoClient("127.0.0.1", server.port, directConnection=True) as client:
        return client.admin.command(*words, **fields)


def elect(candidates):
    """Call elections until one of these members is the primary."""

    def has_won(server):
        with suppress(pymongo.errors.OperationFailure):  # It may be behind the other members.
            ask(server, "replSetStepUp")
        return ask(server, "isMaster")["ismaster"]

    wait_for(lambda: any(map(has_won, candidates)), "a primary to be elected")
