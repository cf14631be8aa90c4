"""Simulated shots with a magnetic island, and their equilibrium, coils and D-alpha."""
