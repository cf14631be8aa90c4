"""The `tune` command, which proposes the CPUs for each role's threads."""

import json
from pathlib import Path

import click

from delta.cli.common import command, json_option, roles_option, set_option, shot_option
from delta.config.loading import ConfigFile


@command
@click.option("--config", type=Path, metavar="FILE", help="For its hops, streams and threads.")
@shot_option
@set_option
@roles_option("A role that runs on this machine. Repeatable; by default all.")
@click.option("--interface", metavar="NAME", help="The NIC that receives; by default as routed.")
@click.option("--write", is_flag=True, help="Put the section into the config.")
@json_option
def tune(
    config: Path | None,
    shot: int | None,
    overrides: tuple[str, ...],
    roles: tuple[str, ...],
    interface: str | None,
    write: bool,
    as_json: bool,
) -> None:
    """Propose which cores send, receive, compress and work, as a config's `placement`.

    Run it where the role will run, and under the same limits.
    """
    from delta.chain.tune import as_yaml, propose_placement, write_placement

    if config is None and (write or overrides or shot is not None):
        raise click.UsageError("--write, --set and --shot need a --config")
    file = ConfigFile(config, overrides, shot) if config else None
    section = propose_placement(file, roles, interface)
    if file and write:
        write_placement(file, section)
    text = json.dumps({"placement": section}, indent=2) if as_json else as_yaml(section)
    click.echo(text.rstrip())
