"""The command line. Each command imports what it needs when it runs, so that all start fast."""

import click

from delta.cli import (
    attach,
    bench,
    configs,
    doctor,
    export,
    local,
    reanalyze,
    results,
    roles,
    train,
    tune,
    views,
)
from delta.model.version import __version__


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, package_name="delta-ecei")
def main() -> None:
    """Stream a fusion experiment's measurements, and analyse them between shots.

    Start with `demo`. Exit status: 0 complete, 2 bad config or input, 1 otherwise.
    """


# Every command in these modules becomes a subcommand.
for _module in (
    attach,
    bench,
    configs,
    doctor,
    export,
    local,
    reanalyze,
    results,
    roles,
    train,
    tune,
    views,
):
    for _member in vars(_module).values():
        if isinstance(_member, click.Command):
            main.add_command(_member)
