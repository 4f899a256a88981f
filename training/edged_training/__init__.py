"""Trains classifiers from folders of photos."""
