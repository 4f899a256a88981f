"""Measures edged: live daemons, recorded outputs and peers."""
