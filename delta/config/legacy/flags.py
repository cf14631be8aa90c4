"""The original Delta's command-line flags, as decorators of click commands.

Each decorator passes its command the argument `sections`, a `HopSections`, in place of the flags.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from delta.config.legacy.transport import KSTAR_FLAG, RX_SECTION, TX_SECTION, HopSections

Function = Callable[..., None]

HELP_PREFIX = "With a config of the original Delta:"
# This is the original's spelling of --run-id.
RUN_ID_FLAG = "--run_id"


def _section_option(flag: str, default: str, verb: str) -> Callable[[Function], Function]:
    help_text = f"{HELP_PREFIX} {verb} this section."
    return click.option(flag, default=default, metavar="NAME", help=help_text)


def _count_option(flag: str, key: str) -> Callable[[Function], Function]:
    return click.option(flag, key, type=int, metavar="N", help=f"The original's processor.{key}.")


def generator_flags(function: Function) -> Function:
    """Add the flag of the original's generator."""

    @click.option(
        KSTAR_FLAG, is_flag=True, help=f"{HELP_PREFIX} write transport_rx, not transport_tx."
    )
    @wraps(function)
    def with_sections(kstar: bool, **rest: Any) -> None:
        function(sections=HopSections(RX_SECTION if kstar else TX_SECTION), **rest)

    return with_sections


def middleman_flags(function: Function) -> Function:
    """Add the flags of the original's middleman."""

    @_section_option("--transport_rx", RX_SECTION, "read")
    @_section_option("--transport_tx", TX_SECTION, "write")
    @wraps(function)
    def with_sections(transport_rx: str, transport_tx: str, **rest: Any) -> None:
        function(sections=HopSections(transport_rx, transport_tx), **rest)

    return with_sections


def processor_flags(function: Function) -> Function:
    """Add the flags of the original's processor, and also pass `overrides`, in `--set` form."""

    @_section_option("--transport", RX_SECTION, "read")
    @_count_option("--num_queue_threads", "chunks_in_flight")
    @_count_option("--num_ranks_preprocess", "stft_workers")
    @_count_option("--num_ranks_analysis", "kernel_workers")
    @wraps(function)
    def with_sections(transport: str, **rest: Any) -> None:
        counts = {
            key: rest.pop(key) for key in ("chunks_in_flight", "stft_workers", "kernel_workers")
        }
        overrides = [f"processor.{key}={n}" for key, n in counts.items() if n is not None]
        function(sections=HopSections(transport), overrides=overrides, **rest)

    return with_sections


def conversion_flags(function: Function) -> Function:
    """Add the flag that selects which transport sections `convert-config` keeps."""

    @click.option(
        "--middleman", is_flag=True, help="Keep both transport sections, for three roles."
    )
    @wraps(function)
    def with_sections(middleman: bool, **rest: Any) -> None:
        function(sections=HopSections(relay=TX_SECTION if middleman else None), **rest)

    return with_sections
