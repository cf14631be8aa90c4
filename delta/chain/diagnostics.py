"""Runs the chain of each of a config's `diagnostics` beside the main one, under one command."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

from delta.config.loading import ConfigFile
from delta.config.settings import Config
from delta.errors import DeltaError, InputError, StoppedError
from delta.runtime.stop import Stop


def files_of(file: ConfigFile, config: Config) -> dict[str, ConfigFile]:
    """Return the config file as each further diagnostic reads it. One of those has no others."""
    names = [] if config.diagnostic else config.diagnostics
    return {
        name: replace(file, overrides=[*file.overrides, f'diagnostic="{name}"']) for name in names
    }


def run_side_by_side(
    main: Callable[[Stop], None],
    others: dict[str, Callable[[Stop], None]],
    stop: Stop,
    *,
    is_endless: bool,
) -> None:
    """Call all the chains at once, and raise the first one's error once all have ended.

    One shot's chains are independent, and each runs to its end. Endless ones end together.
    """
    if not others:
        main(stop)
        return
    failures: list[DeltaError] = []

    def run(name: str, chain: Callable[[Stop], None]) -> None:
        try:
            chain(together)
        except DeltaError as error:
            failures.append(of_diagnostic(name, error) if name else error)
        finally:
            if is_endless:
                together.trip(stop.reason or DeltaError("another diagnostic's roles have ended"))

    with closing(Stop(stop)) as together, ThreadPoolExecutor(len(others)) as pool:
        futures = [pool.submit(run, name, chain) for name, chain in others.items()]
        run("", main)
        for future in futures:
            future.result()
    if failures:
        raise failures[0]


def of_diagnostic(name: str, error: DeltaError) -> DeltaError:
    """Return an error with the name of the diagnostic that has met it."""
    if isinstance(error, StoppedError):
        return error
    kind = InputError if isinstance(error, InputError) else DeltaError
    return kind(f"diagnostics.{name}: {error}")
