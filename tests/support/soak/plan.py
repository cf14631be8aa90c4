"""The plan of one round of the soak test: a deployment and its faults. It follows from a seed."""

import random
from dataclasses import dataclass

N_CHUNKS = 92
# Starting the roles costs as much as several faults, so most rounds are long.
FAULTS_A_ROUND = (10, 26, 28, 30, 32, 32)
DEAD_AFTER_S = 1.5
NETWORK_ENGINES = ("DataMan", "SST", "TCP")


@dataclass(frozen=True)
class Setup:
    """A deployment. `store` is "local" or one of MongoDB's datastores.

    `engines` has one for each hop, so two mean a middleman. A single sender has the name "".
    """

    store: str = "local"
    engines: tuple[str, ...] = ("DataMan",)
    senders: tuple[str, ...] = ("",)
    is_live: bool = False
    ranks: int = 2
    streams: int = 1
    compression: str | None = None
    has_secret: bool = False
    has_filter: bool = False

    @property
    def hops(self):
        """The engine of each hop, by its key in the config."""
        return dict(zip(("transport", "relay"), self.engines, strict=False))

    @property
    def sending_roles(self):
        """The roles that each sender has."""
        return ["producer" if self.is_live else "generator", "middleman"][: len(self.engines)]

    @property
    def features(self):
        """The words under which a round with this deployment is counted."""
        flags = {
            "middleman": "relay" in self.hops,
            "live": self.is_live,
            "two senders": len(self.senders) > 1,
            "secret": self.has_secret,
            "filter": self.has_filter,
        }
        return [self.store, *set(self.engines), *(name for name in flags if flags[name])]


@dataclass(frozen=True)
class Fault:
    """One fault. `kind` is the name of a method of `Injector`.

    Attributes
    ----------
    target, sender
        What it strikes, and in which sender's chain if each has one.
    length_s
        How long it lasts.
    lead_s
        How long the chunks have been moving when it strikes. With None, a worker still holds one.
    is_hasty
        Whether it strikes without waiting for the recovery from the fault before.
    seed
        This chooses the file and the bit.
    """

    kind: str
    target: str
    sender: str = ""
    length_s: float = 0.0
    lead_s: float | None = None
    is_hasty: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Plan:
    """A round: one shot through one deployment, with these faults in this order."""

    seed: int
    setup: Setup
    faults: tuple[Fault, ...]

    def has(self, kind):
        return any(fault.kind == kind for fault in self.faults)


def draw_plan(seed):
    """Return the plan of the round with this seed."""
    draw = random.Random(seed)
    setup = _draw_setup(draw)
    menu = _menu(setup)
    chosen = []
    if draw.random() < 0.1:
        chosen.append(("freeze_past_task_limit", "worker"))
    n_faults = draw.choice(FAULTS_A_ROUND)
    while len(chosen) < n_faults:
        (kind,) = draw.choices(list(menu), [weight for weight, _ in menu.values()])
        choice = kind, draw.choice(menu[kind][1])
        # A processor that is told to stop uses up many chunks, and a record has only two copies.
        is_once_only = choice in (("terminate", "processor"), ("flip_stored", "record"))
        if not (is_once_only and choice in chosen):
            chosen.append(choice)
    # Next to a gap, a filter gives other values than in an undisturbed run.
    if draw.random() < 0.5 and not setup.has_filter:
        chosen[-1] = draw.choice(_lasting_faults(setup))
    return Plan(seed, setup, tuple(_draw_fault(draw, setup, *choice) for choice in chosen))


def _draw_setup(draw):
    is_live = draw.random() < 0.3
    engines = ["DataMan"] * 6 + ["TCP"] * 4 + ["SST"] + ([] if is_live else ["BP4", "BP5", "HDF5"])
    return Setup(
        store=draw.choice(["local", "local", "gridfs", "files"]),
        engines=tuple(draw.choices(engines, k=draw.choice([1, 2]))),
        senders=draw.choice([("",)] * 4 + [("A", "B")]),
        is_live=is_live,
        ranks=draw.choice([2] * 6 + [3]),
        streams=draw.choice([1] * 9 + [2]),
        compression=draw.choice([None, None, None, "lz4", "zstd", "auto"]),
        has_secret=draw.random() < 0.2,
        has_filter=not is_live and draw.random() < 0.2,
    )


def _menu(setup):
    """Return each kind of fault that suits a deployment, with its weight and its targets."""
    processes = [*setup.sending_roles, "processor", "worker"]
    if setup.is_live:  # A producer cannot be started again, but its sender process is.
        processes[0] = "live sender"
    servers = ["mongod"] * (setup.store != "local")
    helpers = ["helper"] * (set(setup.engines) != {"HDF5"})
    links = [key for key, engine in setup.hops.items() if engine == "DataMan"]
    spools = [role for role in setup.sending_roles if role != "generator"]
    menu = {
        "kill": (14, processes + servers + helpers),
        "terminate": (2.5, [role for role in processes if role not in ("worker", "live sender")]),
        "freeze": (20, processes + servers),
        "supersede": (0.3, ["processor"]),
        "cut": (5, links),
        "cut_data": (2, links),
        "stall": (5, links),
        "flip_link": (3, links),
        "fill_disk": (5, ["store"] * (setup.store != "gridfs") + ["spool"] * bool(spools)),
        "flip_stored": (24, ["result", "result", "samples", "samples", "ledger", "record"]),
        "flip_spool": (9, spools),
        "copy_again": (3, ["source"] * (not setup.is_live)),
        "offer_other_version": (2.5, ["source"] * (not setup.is_live)),
    }
    return {kind: entry for kind, entry in menu.items() if entry[1]}


def _lasting_faults(setup):
    """Return the faults after which the stream cannot be completed."""
    if setup.is_live:
        return [("kill_producer", "alone"), ("kill_producer", "with its sender")]
    lost_senders = [("lose_sender", "generator")] * 2 * (len(setup.senders) > 1)
    return [("change_source", "overwrite"), ("change_source", "truncate"), *lost_senders]


def _draw_fault(draw, setup, kind, target):
    return Fault(
        kind,
        target,
        sender=draw.choice(setup.senders),
        length_s=round(draw.uniform(0.1, 1.7) * DEAD_AFTER_S, 2),
        lead_s=draw.choice([None, round(draw.uniform(0, 0.08), 3)]),
        is_hasty=kind in ("kill", "freeze", "fill_disk", "flip_stored") and draw.random() < 0.2,
        seed=draw.getrandbits(32),
    )
