"""Typed settings, and loading them from JSON or YAML. docs/config.md is the reference."""
