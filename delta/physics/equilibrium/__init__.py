"""Flux surfaces and flux coordinates, and where ECE's resonances lie in the true field."""
