"""The entry point of `python -m delta.middleman`."""

from delta.cli.roles import middleman

if __name__ == "__main__":
    middleman(prog_name="delta-middleman")
