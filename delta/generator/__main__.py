"""The entry point of `python -m delta.generator`."""

from delta.cli.roles import generator

if __name__ == "__main__":
    generator(prog_name="delta-generator")
