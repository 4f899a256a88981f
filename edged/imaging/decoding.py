"""Reads what phones and editors write into an upright RGB picture."""

import io
import math
import warnings
import zlib
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, UnidentifiedImageError

from edged.errors import InvalidInputError

MAX_PIXELS = 210_000_000  # The largest phone sensors have 200 MP.
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF")

pillow_heif.register_heif_opener(depth_images=False, aux_images=False)
Image.preinit()  # Or the first photo would wait for Pillow's plugins to load.
Image.MAX_IMAGE_PIXELS = None  # `decode` has its own limit.
warnings.filterwarnings("ignore", module=r"PIL\.")  # Broken metadata is not the operator's problem.

_SAMPLED = 32
_MOMENTS = (np.arange(256) / 255) ** [[1], [2]] / _SAMPLED**2  # From a histogram to the mean and the mean square.
_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_PICTURE = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND")
_MAX_PNG_CHUNKS = 100_000
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, slots=True)
class Photo:
    image: Image.Image  # Upright RGB, perhaps at reduced size.
    width: int  # From the file's header, whatever size was decoded.
    height: int

    def context(self, full_side: float = math.inf) -> tuple[float, float, float]:
        """Resolution, brightness and contrast.

        Resolution is the side of a square of the same area, and stops at `full_side`, past which models see no
        difference. The other two are the mean and standard deviation of grey, in 0..1.
        """
        sample = self.image.resize((_SAMPLED, _SAMPLED), Image.Resampling.NEAREST).convert("L")
        mean, square = (_MOMENTS @ sample.histogram()).tolist()
        variance = square - mean * mean
        return min(math.sqrt(self.width * self.height), full_side), mean, math.sqrt(max(variance, 0))


def decode(data: bytes, min_side: int | None = None, max_pixels: int = MAX_PIXELS) -> Photo:
    """Decode a photo, at reduced size where the format allows, but with no side under `min_side`."""
    if not data:
        raise InvalidInputError("the image is empty: send the bytes of an encoded photo")
    try:
        return _decode(data, min_side, max_pixels)
    except InvalidInputError:
        if not data.startswith(_PNG):
            raise
    return _decode(_bare_png(data), min_side, max_pixels)


def _decode(data: bytes, min_side: int | None, max_pixels: int) -> Photo:
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        width, height = image.size
        if width * height > max_pixels:
            raise InvalidInputError(f"the image has {width} x {height} pixels, over the limit of {max_pixels:,}")
        if min_side:
            image.draft("RGB", (min_side, min_side))
        if image.format in ("JPEG", "MPO"):
            image.decodermaxblock = len(data)  # In one piece, so that the thread gives up the GIL only once.
        image.load()
        turn, picture = _turn(image), _to_rgb(image)
    except InvalidInputError:
        raise
    except UnidentifiedImageError:
        raise InvalidInputError(
            f"the {len(data):,} bytes are not an image, or its header is truncated: send {', '.join(FORMATS)}"
        ) from None
    except Exception as error:  # Pillow's decoders raise nearly anything on a damaged file.
        raise InvalidInputError(f"the image is truncated or damaged: {error}") from None
    return Photo(picture if turn is None else picture.transpose(turn), width, height)


def _bare_png(data: bytes) -> bytes:
    """A PNG with only its picture and sound EXIF. Pillow refuses the whole file over one bad or huge text chunk."""
    kept, start = [_PNG], len(_PNG)
    for _ in range(_MAX_PNG_CHUNKS):
        if start >= len(data):
            break
        chunk = data[start : start + int.from_bytes(data[start : start + 4]) + 12]
        if chunk[4:8] in _PNG_PICTURE or (chunk[4:8] == b"eXIf" and zlib.crc32(chunk[4:-4]).to_bytes(4) == chunk[-4:]):
            kept.append(chunk)
        start += len(chunk)
    return b"".join(kept)


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Broken metadata never fails a readable photo.
        return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    elif image.mode == "F" and np.asarray(image).max() <= 1:  # Editors' floating-point grey.
        image = image.point(lambda value: value * 255)
    if image.has_transparency_data:  # Show what a viewer shows, not what hides under the alpha.
        layer = image.convert("RGBA")
        image = Image.new("RGB", layer.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
