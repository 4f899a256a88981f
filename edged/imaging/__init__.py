"""From a photo's bytes to a model's pixels. Serving, training and export all use this."""

from edged.imaging.decoding import MAX_PIXELS, Photo, decode
from edged.imaging.preprocessing import prepare, side_needed

__all__ = ["MAX_PIXELS", "Photo", "decode", "prepare", "side_needed"]
