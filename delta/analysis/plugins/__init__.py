"""Analyses that users write."""
