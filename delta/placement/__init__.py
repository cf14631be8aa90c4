"""Which cores a role's threads and helpers run on. docs/placement.md gives the reasons."""
