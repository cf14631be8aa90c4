"""Runs the processor as `python -m delta.processor`."""

from delta.cli.roles import processor

if __name__ == "__main__":
    processor(prog_name="delta-processor")
