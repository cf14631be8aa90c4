"""Commands that help with config files."""

import json
from pathlib import Path

import click

from delta.cli.common import Command, command
from delta.config.legacy.translation import RECEIVING, SENDING, Sections
from delta.config.loading import ConfigFile


@click.command("convert-config", cls=Command)
@click.argument("file", type=Path, required=False)
@click.option("--config", type=Path, metavar="FILE", help="The same as the argument.")
@click.option("--out", type=Path, metavar="FILE", help="JSON or YAML. By default it is printed.")
@click.option("--middleman", is_flag=True, help="Keep both transport sections, for three roles.")
def convert_config(
    file: Path | None, config: Path | None, out: Path | None, middleman: bool
) -> None:
    """Rewrite a config of the original Delta in today's form."""
    from delta.config.legacy.convert import converted_text, write_converted

    if (path := file or config) is None:
        raise click.UsageError("give the config to convert")
    old = ConfigFile(path, sections=Sections(RECEIVING, SENDING if middleman else None))
    if out:
        write_converted(old, out)
    else:
        click.echo(converted_text(old, None), nl=False)


@command
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from delta.config.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))


@command
@click.argument("folder", type=Path, default="delta-examples", metavar="[DIR]")
def examples(folder: Path) -> None:
    """Copy the example configs, job scripts and service unit into a folder."""
    from delta.examples import copy_examples

    for name, is_written in copy_examples(folder).items():
        click.echo(f"{folder / name}{'' if is_written else ' is there already, and is kept'}")
