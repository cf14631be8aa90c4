"""Scores what Delta finds and estimates against the truth of simulated hard shots."""
