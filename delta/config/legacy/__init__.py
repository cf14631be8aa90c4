"""All that Delta knows of the original Delta's config files and command-line flags.

The original has two config forms, of 2020 and of 2022. `loading` detects them and translates them
into the current form, one section at a time. docs/migration.md describes the result.
"""
