"""The benchmarks of `delta-ecei bench`, which compare contenders side by side in one run."""
