"""The benchmarks of triage and of lossy compression."""
