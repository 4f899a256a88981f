"""Turns torch models into the folders of a pool."""
