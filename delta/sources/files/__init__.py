"""Sources that read plain arrays from files."""
