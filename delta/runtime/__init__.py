"""What every process needs: stopping, child processes, durable files, metrics and progress."""
