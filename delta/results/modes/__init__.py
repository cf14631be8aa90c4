"""Reads what the search for modes needs from a stored run."""
