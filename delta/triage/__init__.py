"""What a generator decides at the experiment: which chunks go first, and how finely."""
