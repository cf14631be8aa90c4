"""Every kind of fault, in a seeded order, and nothing lost or doubled."""

from functools import partial

import pytest

from tests.support.processes import wait_for
from tests.support.storm import ROLES, Chain

pytestmark = pytest.mark.slow

KILLS = [("kill", role) for role in ROLES]
TERMS = [("terminate", role) for role in ROLES]


@pytest.mark.parametrize(
    ("store", "engines", "has_secret", "faults"),
    [
        ("local", ("DataMan", "DataMan"), False, [*KILLS, *TERMS, ("kill_worker", "processor")]),
        (
            "gridfs",
            ("DataMan", "DataMan"),
            True,
            [
                *(("freeze", role) for role in ROLES),
                *(("cut", "transport"), ("stall", "relay"), ("cut_data", "relay")),
                *(("kill_helper", "middleman"), ("kill_mongod", "store"), ("kill", "processor")),
            ],
        ),
        (
            "files",
            ("BP5", "BP4"),
            False,
            [*KILLS, ("kill_helper", "generator"), ("kill_mongod", "store")],
        ),
    ],
    ids=["deaths", "outages", "files"],
)
def test_a_storm(launch, gate, store, engines, has_secret, faults):
    if has_secret:
        launch.environment["DELTA_SECRET"] = "correct horse battery staple"
    with Chain(launch, seed=4, n_chunks=120, gate=gate, store=store, engines=engines) as chain:
        for fault in [*chain.random.sample(faults, len(faults)), ("kill", "generator")]:
            chain.await_in_flight()
            wait_for(partial(chain.strike, *fault), f"the victim of {fault}")
        chain.finish()
