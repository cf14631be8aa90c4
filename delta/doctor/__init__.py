"""`doctor`: what this machine has, whether a config's peers and store answer, and the remedies."""
