"""Pictures of a run. A view makes a Panel, which Matplotlib or the dashboard then draws."""
