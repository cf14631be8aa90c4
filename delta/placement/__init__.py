"""Chooses the CPUs that a role's threads and helper processes run on. See docs/placement.md."""
