"""Whole runs into a real MongoDB server."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pymongo
import pytest

import delta
from delta.errors import StoreError
from delta.storage.mongo.connection import Connection
from tests.support.gate import GATED_ANALYSES
from tests.support.mongod import ask, elect, replica_set, small_server
from tests.support.processes import wait_for
from tests.support.records import check_noise_run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("datastore", ["gridfs", "files"])
def test_through_mongodb(launch, configure, noise, mongo_uri, tmp_path, datastore):
    launch.environment["DELTA_MONGO_URI"] = mongo_uri
    config = configure(storage={"backend": "mongo", "datastore": datastore, "path": "arrays"})
    launch.run(config).ends_with(0)
    with delta.open_run(mongo_uri) as run:
        check_noise_run(run, noise[1])
    # A chunk has four analyses, the summary's four parts, and its samples.
    n_files = 8 * (4 + 4 + 1) * (datastore == "files")
    assert len(list(tmp_path.glob("arrays/*/*/*.npy"))) == n_files
    assert "8 of 8 chunks stored" in launch.delta("status", mongo_uri).ends_with(0).out


def test_a_password_is_neither_logged_nor_stored(launch, configure, noise, tmp_path):
    (tmp_path / "db").mkdir()
    with small_server(tmp_path / "db", "--auth") as server:
        address = f"127.0.0.1:{server.port}/shots"
        with pymongo.MongoClient("127.0.0.1", server.port) as first:
            first.admin.command("createUser", "me", pwd="hunter2", roles=["root"])
        uri = f"mongodb://me:hunter2@{address}?authSource=admin"
        config = configure(storage={"backend": "mongo", "uri": uri})
        commands = [
            launch.delta("check", "--config", config).ends_with(0),
            launch.run(config).ends_with(0, f"mongodb://{address}"),
            launch.delta("status", uri, "--json").ends_with(0),
            launch.delta("runs", uri.replace("hunter2", "hunter22")).ends_with(1, "credentials"),
        ]
        with pymongo.MongoClient(uri) as client, delta.open_run(uri) as run:
            check_noise_run(run, noise[1])
            stored = json.dumps(list(client.shots.runs.find()))
    assert "hunter2" not in stored + "".join(command.log + command.out for command in commands)


def test_every_write_is_journaled(launch, configure, mongo_uri):
    with pymongo.MongoClient(mongo_uri) as client:
        db = client.get_default_database()
        db.create_collection("system.profile", capped=True, size=10**7)
        db.command("profile", 2)
        config = configure(storage={"backend": "mongo", "uri": mongo_uri})
        launch.run(config).ends_with(0)
        inserts = list(db.system.profile.find({"op": "insert"}))
    written = {each["command"]["insert"] for each in inserts}
    assert {"runs", "arrays.chunks"} <= written
    assert len(inserts) > 3 * 8  # A chunk's arrays share their requests.
    assert all(each["command"]["writeConcern"] == {"w": 1, "j": True} for each in inserts)


def test_a_killed_standalone_server_keeps_every_write_that_it_has_acknowledged(tmp_path):
    acknowledged = []

    def write(connection):
        with suppress(StoreError):
            while True:
                done = connection.execute(lambda db: db.pieces.insert_one({"data": bytes(20_000)}))
                acknowledged.append(done.inserted_id)

    with ThreadPoolExecutor(4) as pool, small_server(tmp_path) as server:
        uri = f"{server.uri('shots')}?serverSelectionTimeoutMS=2000"
        for _ in range(4):
            with closing(Connection(uri, retry_s=0)) as connection:
                enough = len(acknowledged) + 100
                writers = [pool.submit(write, connection) for _ in range(4)]
                wait_for(lambda n=enough: len(acknowledged) > n, "writes")
                server.kill()
                for writer in writers:
                    writer.result()
            server.start()
        with pymongo.MongoClient(server.uri("shots")) as client:
            assert set(acknowledged) <= set(client.shots.pieces.distinct("_id"))


def test_a_server_that_stays_down_ends_the_run_with_the_cause(launch, configure, gate, tmp_path):
    (tmp_path / "db").mkdir()
    with small_server(tmp_path / "db") as server:
        uri = f"{server.uri('test0')}?serverSelectionTimeoutMS=2000"
        storage = {"backend": "mongo", "uri": uri, "retry_s": 1}
        config = configure(storage=storage, analysis=GATED_ANALYSES)
        gate.hold(2)
        command = launch.run(config)
        gate.wait_in_flight(server.uri("test0")).close()
        server.kill()
    gate.open()
    command.ends_with(1, "the processor failed: MongoDB at", "check that it runs")
    assert not launch.survivors()
    launch.delta("check", "--config", config).ends_with(1, "check that it runs")


def test_a_failover_with_chunks_in_flight_loses_nothing(launch, configure, noise, gate, tmp_path):
    with replica_set(tmp_path) as ((primary, *secondaries), uri):
        config = configure(storage={"backend": "mongo", "uri": uri}, analysis=GATED_ANALYSES)
        gate.hold(2)
        command = launch.run(config)
        gate.wait_in_flight(uri).close()

        # From here on, writes reach only the primary, and die with it. None may be acknowledged.
        for server in secondaries:
            ask(server, "configureFailPoint", "stopReplProducer", mode="alwaysOn")
        gate.open()
        is_waiting = {"command.writeConcern": {"$exists": True}, "secs_running": {"$gte": 1}}
        wait_for(lambda: ask(primary, "currentOp", **is_waiting)["inprog"], "a write to be held up")
        primary.kill()
        for server in secondaries:
            ask(server, "configureFailPoint", "stopReplProducer", mode="off")
        elect(secondaries)

        command.ends_with(0)
        with delta.open_run(uri) as run:
            check_noise_run(run, noise[1])
