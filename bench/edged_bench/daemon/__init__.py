"""What the daemon costs besides throughput: memory, start-up and the commands."""
