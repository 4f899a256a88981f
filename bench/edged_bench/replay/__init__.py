"""Drives the daemon's own policies on recorded model outputs, so that they can be compared in seconds."""
