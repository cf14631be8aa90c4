"""The entry point of `python -m delta`, which is the same as the `delta-ecei` command."""

from delta.cli import main

if __name__ == "__main__":
    main(prog_name="delta-ecei")
