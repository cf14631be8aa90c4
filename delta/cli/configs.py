"""The commands that help with config files: `convert-config`, `schema` and `examples`."""

import json
from pathlib import Path

import click

from delta.cli.common import Command, command
from delta.config.legacy.flags import conversion_flags
from delta.config.legacy.transport import HopSections
from delta.config.loading import ConfigFile
from delta.errors import InputError


@click.command("convert-config", cls=Command)
@click.argument("file", type=Path, required=False)
@click.option("--config", type=Path, metavar="FILE", help="The same as the argument.")
@click.option("--out", type=Path, metavar="FILE", help="JSON or YAML. By default it is printed.")
@conversion_flags
def convert_config(
    file: Path | None, config: Path | None, out: Path | None, sections: HopSections
) -> None:
    """Rewrite a config of the original Delta in today's form."""
    from delta.config.legacy.convert import converted_text, write_converted

    path = file or config
    if path is None:
        raise click.UsageError("give the config to convert")
    config_file = ConfigFile(path, sections=sections)
    if not config_file.is_original():
        raise InputError(f"{path} is in today's form already: use it as it is")
    config_file.load()  # Loading refuses what is wrong, and logs what is left out.
    text = converted_text(path, sections, out)
    if out:
        write_converted(text, out)
    else:
        click.echo(text, nl=False)


@command
def schema() -> None:
    """Print the config's JSON Schema, for editors."""
    from delta.config.schema import config_schema

    click.echo(json.dumps(config_schema(), indent=2))


@command
@click.argument("folder", type=Path, default="delta-examples", metavar="[DIR]")
def examples(folder: Path) -> None:
    """Copy the example configs, job scripts, service unit and notebook into a folder."""
    from delta.examples import copy_examples

    for name, is_written in copy_examples(folder).items():
        click.echo(
            folder / name if is_written else f"{folder / name} is there already, and is kept"
        )
