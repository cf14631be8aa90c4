"""Argument parsing. Each command imports its work when it runs, so that all of them start fast."""

import click

import delta
from delta.cli import bench, configs, doctor, local, results, roles, tune, views


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(delta.__version__, package_name="delta-ecei")
def main() -> None:
    """Stream a fusion experiment's measurements, and analyse them between shots.

    Start with `demo`. Exit status: 0 complete, 2 bad config or input, 1 otherwise.
    """


for _command in (
    *(roles.generator, roles.middleman, roles.processor, roles.flush),
    *(local.run, local.demo, local.simulate, local.check, bench.bench, tune.tune, doctor.doctor),
    *(configs.convert_config, configs.schema, configs.examples),
    *(results.runs, results.status),
    *(views.serve, views.report, views.plot, views.export),
):
    main.add_command(_command)
