"""The original Delta's flags choose transport sections, and set the processor's counts."""

import click
import pytest

from delta.config.legacy import flags
from delta.config.legacy.transport import HopSections


def arguments_for(add_flags, words):
    """Return the arguments that a command with these flags is called with."""
    arguments = {}

    def command(**given):
        arguments.update(given)

    click.command()(add_flags(command)).main(words.split(), standalone_mode=False)
    return arguments


@pytest.mark.parametrize(
    ("add_flags", "words", "sections"),
    [
        (flags.generator_flags, "", ["transport_tx"]),
        (flags.generator_flags, "--kstar", ["transport_rx"]),
        (flags.middleman_flags, "", ["transport_rx", "transport_tx"]),
        (flags.middleman_flags, "--transport_tx far --transport_rx near", ["near", "far"]),
        (flags.processor_flags, "", ["transport_rx"]),
        (flags.processor_flags, "--transport far", ["far"]),
    ],
)
def test_each_role_chooses_its_sections(add_flags, words, sections):
    assert arguments_for(add_flags, words)["sections"] == HopSections(*sections)


def test_the_processors_counts_become_overrides():
    arguments = arguments_for(flags.processor_flags, "--num_queue_threads 3 --num_ranks_analysis 0")
    assert arguments["overrides"] == ["processor.chunks_in_flight=3", "processor.kernel_workers=0"]
