"""The `doctor` command, which checks that this machine can run the roles."""

import shutil
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from delta.cli.common import (
    command,
    json_option,
    printable,
    roles_option,
    sender_option,
    set_option,
    shot_option,
)
from delta.config.loading import ConfigFile
from delta.config.senders import config_for_sender
from delta.doctor.findings import Finding
from delta.runtime.stop import Stop

COLOURS = {"ok": "green", "note": "yellow", "gap": "red"}
TOPIC_WIDTH = 10


@command
@click.option("--config", type=Path, metavar="FILE", help="Also try its peers and its store.")
@shot_option
@set_option
@roles_option("Check only what this role needs. Repeatable.")
@sender_option
@click.option("--watch", is_flag=True, help="The roles are to serve one shot after another.")
@json_option
def doctor(
    config: Path | None,
    shot: int | None,
    overrides: tuple[str, ...],
    roles: tuple[str, ...],
    sender: str | None,
    watch: bool,
    as_json: bool,
) -> None:
    """Say what this machine has, what it lacks, and the remedies.

    A gap would stop a role, and makes the exit status 1. A note would not.
    """
    from delta.doctor.checks import run_checks
    from delta.watch.shot_files import ANY_SHOT

    if config is None and (overrides or sender or shot is not None):
        raise click.UsageError("--set, --shot and --sender need a --config")
    shot = ANY_SHOT if watch else shot
    loaded = ConfigFile(config, overrides, shot).load(may_be_live=True) if config else None
    if loaded and sender:
        loaded = config_for_sender(loaded, sender)
    findings = []
    with closing(Stop()) as stop:
        for finding in run_checks(loaded, roles, stop):
            text = finding.found.replace(str(ANY_SHOT), "{shot}")
            findings.append(replace(finding, found=text))
            if not as_json:
                _print_finding(findings[-1])
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(findings)))
    if any(finding.verdict == "gap" for finding in findings):
        click.get_current_context().exit(1)


def _print_finding(finding: Finding) -> None:
    """Print a finding and its remedy, wrapped to the terminal's width."""
    head = f"{finding.verdict:<4}  {finding.topic:<{TOPIC_WIDTH}} "
    # In a pipe or a log, a line stays whole.
    is_terminal = sys.stdout.isatty()
    width = max(shutil.get_terminal_size().columns - len(head), 40) if is_terminal else 10_000
    paragraphs = [finding.found]
    if finding.remedy:
        paragraphs.append(f"-> {finding.remedy}")
    lines = [
        line
        for text in paragraphs
        for line in textwrap.wrap(printable(text), width, break_long_words=False)
    ]
    click.echo(click.style(head, COLOURS[finding.verdict]) + f"\n{' ' * len(head)}".join(lines))
