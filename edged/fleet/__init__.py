"""Replicas that learn together through Valkey or Redis. Only `--share` imports this, since it needs an extra."""
