"""Plays one round of the soak test: the shot with its faults, a check, a resume, and a check."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

import numpy as np
import pymongo

from tests.support.soak import shot
from tests.support.soak.checker import Checker
from tests.support.soak.deployment import PROCESSOR, RUN_ID, Deployment, HangError
from tests.support.soak.injector import TASK_LIMIT_S, Injector
from tests.support.soak.plan import NETWORK_ENGINES, Plan


@dataclass
class Outcome:
    """What came of a round.

    Attributes
    ----------
    faults
        Each fault that struck, and whether chunks were in flight.
    n_lacking
        How many chunks were not stored whole at each check: after the shot, and after a resume.
    reasons
        The reason of each chunk that was lacking after the shot.
    is_complete
        Whether the run was complete at the last check.
    problems
        A line for each broken promise.
    """

    plan: Plan
    faults: list = field(default_factory=list)
    n_lacking: list = field(default_factory=list)
    reasons: list = field(default_factory=list)
    is_complete: bool = False
    problems: list = field(default_factory=list)


def play_round(plan, folder, expected):
    """Play a round in an empty folder. `expected` is `read_arrays` of the undisturbed run."""
    outcome = Outcome(plan)
    with ExitStack() as stack:
        site = stack.enter_context(Deployment(plan, folder))
        db = None
        if plan.setup.store != "local":
            db = stack.enter_context(pymongo.MongoClient(site.location)).get_default_database()
        injector = Injector(site, db)

        def check(when):
            checker = Checker(site.location, RUN_ID, expected, injector.strikes)
            outcome.problems += [f"{when}: {problem}" for problem in checker.problems]
            outcome.n_lacking.append(len(checker.lacking))
            outcome.is_complete = not checker.needs_resume
            return checker

        try:
            _stream(site, injector)
            checker = check("after the shot")
            outcome.reasons = [entry.reason or "" for entry in checker.lacking]
            if checker.needs_resume:
                _resume(site, checker)
                checker = check("after the resume")
                outcome.problems += _left_unrepaired(checker, plan.setup, injector.strikes)
            site.wait_for(lambda: not site.launch.survivors(), "the last process to end")
        except HangError as error:
            outcome.problems.append(str(error))
        outcome.faults = [(strike.fault, strike.is_in_flight) for strike in injector.strikes]
        logs = sorted(folder.glob("*.err"))
        outcome.problems += [
            f"{p.name} has a traceback" for p in logs if "Traceback" in p.read_text()
        ]
    return outcome


def _stream(site, injector):
    site.move_gate(0)
    limit = f"--set=processor.task_timeout_s={TASK_LIMIT_S}"
    site.start(*PROCESSOR, *[limit] * site.plan.has("freeze_past_task_limit"))
    for sender in site.setup.senders:
        for role in site.setup.sending_roles:
            site.start(role, sender)
    for fault in site.plan.faults:
        injector.inject(fault)
    site.gate.open()
    _await_end(site)


def _await_end(site):
    """Wait for the processor and its senders. One that the run has gone without is stopped."""
    site.wait_for(site.has_ended, "the processor to end")

    def waiting():
        return [site.roles[key] for key in site.roles if site.is_running(*key)]

    with suppress(HangError):
        site.wait_for(lambda: not waiting(), "the senders to end", limit_s=5)
    for command in waiting():
        command.process.terminate()
    site.wait_for(lambda: not waiting(), "the senders to stop")


def _resume(site, checker):
    """Put the source back and resume the run, with its senders only if it lacks samples."""
    setup = site.setup
    needs_source = any(not entry.checksum or entry.absent_senders for entry in checker.lacking)
    site.roles = {PROCESSOR: site.roles[PROCESSOR]}
    if needs_source and not setup.is_live:
        for sender in setup.senders:
            np.save(site.source(sender), shot.SAMPLES)
        for role, engine in zip(setup.sending_roles, setup.engines, strict=True):
            commands = [site.start(role, sender) for sender in setup.senders]
            if engine not in NETWORK_ENGINES:  # Else its reader would take the old end for the end.
                site.wait_for(lambda c=commands: all(x.process.poll() is not None for x in c), role)
    site.start("processor", "", "--set=processor.late_s=100")
    _await_end(site)


def _left_unrepaired(checker, setup, strikes):
    """Return a line for all that a resume should have mended. Only live samples can be lost."""
    if not setup.is_live:
        return ["the resume has not completed the run"] if checker.needs_resume else []
    flips = [strike.flip for strike in strikes if strike.flip]
    without_samples = {entry.chunk for entry in checker.lacking if not entry.checksum}
    return [
        f"the resume has not repaired {flip.part} {sorted(flip.chunks)}"
        for flip in flips
        if flip.is_there() and not flip.chunks & without_samples
    ]
