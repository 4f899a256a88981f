"""Every form in which phones and editors write a picture gives that picture."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kit import SHARED, encode
from PIL import Image, ImageOps, PngImagePlugin

from edged.card import Preprocess
from edged.errors import InvalidInputError
from edged.folders import labelled_files
from edged.imaging import decode, prepare

INPUT = Preprocess(size=(32, 32), resize=(36, 36))
Turn = Image.Transpose
# What a camera stores for each EXIF orientation: the inverse of what a viewer must do.
STORED = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_90,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_270,
}


def scene(width=192, height=128):
    """Smooth, so that lossy formats keep it, and unlike any of its rotations and reflections."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    return Image.fromarray((np.dstack([x, y, 1 - x * y]) * 255).astype(np.uint8))


CLEAN = scene()
GREY = CLEAN.convert("L")


def distance(data, clean=CLEAN):
    """The mean difference, in grey levels, between what a model is given for each."""
    found, expected = prepare(decode(data, 36).image, INPUT), prepare(clean.convert("RGB"), INPUT)
    return np.abs(found.astype(float) - expected).mean()


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def png(width, height, depth, colour_type, rows=b""):
    chunks = [(b"IHDR", struct.pack(">IIBB3x", width, height, depth, colour_type)), (b"IDAT", zlib.compress(rows))]
    packed = [
        struct.pack(f">I4s{len(d)}sI", len(d), name, d, zlib.crc32(name + d)) for name, d in [*chunks, (b"IEND", b"")]
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(packed)


def deep(image):
    return np.asarray(image).astype(np.uint16) * 257


FORMS = {
    "JPEG": (encode(CLEAN, "JPEG"), CLEAN),
    "progressive JPEG": (encode(CLEAN, "JPEG", progressive=True), CLEAN),
    "CMYK JPEG": (encode(CLEAN.convert("CMYK"), "JPEG"), CLEAN),
    "grey JPEG": (encode(GREY, "JPEG"), GREY),
    "MPO": (encode(CLEAN, "MPO", save_all=True, append_images=[ImageOps.invert(CLEAN)]), CLEAN),
    "motion photo": (encode(CLEAN, "JPEG") + b"\0\0\0\x18ftypmp42" + np.random.default_rng(0).bytes(50_000), CLEAN),
    "16-bit PNG": (png(192, 128, 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep(CLEAN))), CLEAN),
    "16-bit grey PNG": (encode(Image.fromarray(deep(GREY))), GREY),
    "palette PNG": (encode(CLEAN.quantize(dither=0, kmeans=9)), CLEAN.quantize(dither=0, kmeans=9)),
    "opaque alpha PNG": (encode(CLEAN.convert("RGBA")), CLEAN),
    "grey and alpha PNG": (encode(GREY.convert("LA")), GREY),
    "WebP": (encode(CLEAN, "WEBP"), CLEAN),
    "HEIC": (encode(CLEAN, "HEIF"), CLEAN),
    "AVIF": (encode(CLEAN, "AVIF"), CLEAN),
    "animated GIF": (encode(CLEAN, "GIF", save_all=True, append_images=[ImageOps.invert(CLEAN)]), CLEAN),
    "BMP": (encode(CLEAN, "BMP"), CLEAN),
    "TIFF": (encode(CLEAN, "TIFF", compression="tiff_lzw"), CLEAN),
    "16-bit TIFF": (encode(Image.fromarray(deep(GREY)), "TIFF"), GREY),
    "floating-point TIFF": (encode(Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF"), GREY),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_picture(form):
    assert distance(*FORMS[form]) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
@pytest.mark.parametrize("orientation", STORED)
def test_each_orientation_is_turned_upright(kind, orientation):
    stored = CLEAN.transpose(STORED[orientation])
    assert distance(encode(stored, kind)) > 20
    assert distance(encode(stored, kind, exif=exif(orientation))) < 3


@pytest.mark.parametrize("kind", ["PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_what_hides_under_alpha_stays_hidden(kind):
    shown, layer = CLEAN.copy(), CLEAN.convert("RGBA")
    shown.paste("white", (0, 0, 96, 128))
    layer.paste((255, 0, 0, 0), (0, 0, 96, 128))
    assert distance(encode(layer, kind, exact=True), shown) < 3


@given(st.sampled_from(["JPEG", "PNG", "WEBP"]), st.integers(0, 30), st.binary(max_size=40))
def test_broken_metadata_never_fails_a_readable_photo(kind, kept, junk):
    photo = decode(encode(CLEAN, kind, exif=exif(1)[: 6 + kept] + junk))
    assert sorted(photo.image.size) == [128, 192]


def test_a_bad_or_huge_text_chunk_does_not_fail_a_png():
    history = PngImagePlugin.PngInfo()
    history.add_text("history", "edit " * 1_000_000, zip=True)
    assert distance(encode(CLEAN, pnginfo=history)) == 0
    data = encode(CLEAN.transpose(STORED[6]), exif=exif(6))
    assert distance(data[:33] + b"\0\0\0\3tEXta\0b\0\0\0\0" + data[33:]) == 0


@given(st.sampled_from(list(FORMS)), st.floats(0, 1), st.binary(max_size=8), st.booleans())
def test_a_damaged_file_is_read_or_refused(form, where, junk, cut):
    data = FORMS[form][0]
    at = int(where**3 * len(data))
    try:
        photo = decode(data[:at] + junk + (b"" if cut else data[at + len(junk) :]), 36, max_pixels=10**6)
    except InvalidInputError as error:
        assert "image" in str(error)
    else:
        assert prepare(photo.image, INPUT).shape == (32, 32, 3)


def test_too_many_pixels_are_refused_from_the_header_alone():
    with pytest.raises(InvalidInputError, match="60000 x 60000 pixels, over the limit"):
        decode(png(60_000, 60_000, 8, 2))


def test_a_large_jpeg_is_decoded_small_and_keeps_its_context():
    large = decode(encode(scene(1920, 1280), "JPEG"), 128)
    assert (large.image.size, large.width, large.height) == ((240, 160), 1920, 1280)
    assert large.context(128) == pytest.approx(decode(encode(CLEAN, "JPEG"), 128).context(128), abs=0.01)


def test_context_is_resolution_brightness_and_contrast():
    halves = Image.new("L", (64, 16))
    halves.paste(204, (0, 0, 32, 16))
    assert decode(encode(halves)).context() == pytest.approx((32, 0.4, 0.4))


@given(st.integers(1, 3000), st.integers(1, 60), st.booleans(), st.booleans(), st.sampled_from(["bicubic", "bilinear"]))
def test_any_shape_of_photo_fills_the_input(long, short, wide, stretch, interpolation):
    preprocess = Preprocess(size=(20, 12), resize=(24, 12), stretch=stretch, interpolation=interpolation)
    pixels = prepare(Image.new("RGB", (long, short) if wide else (short, long), (9, 99, 199)), preprocess)
    assert pixels.shape == (12, 20, 3)
    assert np.abs(pixels - np.array([9, 99, 199])).max() <= 2


@given(st.integers(40, 700), st.integers(40, 700))
def test_resizing_only_what_is_kept_frames_the_photo_as_resizing_all_of_it_does(width, height):
    y, x = np.mgrid[0:height, 0:width] * 20 / min(width, height)
    waves = Image.fromarray((np.dstack([np.sin(x), np.sin(y), np.sin(x + y)]) * 100 + 128).astype(np.uint8))
    whole = waves.resize((max(64, 64 * width // height), max(64, 64 * height // width)), Image.Resampling.BICUBIC)
    left, top = round((whole.width - 56) / 2), round((whole.height - 56) / 2)
    expected = np.asarray(whole.crop((left, top, left + 56, top + 56)), float)
    assert np.abs(prepare(waves, Preprocess(size=(56, 56), resize=(64, 64))) - expected).mean() < 2.5  # A pixel is 20.


@pytest.mark.parametrize(("round_down", "start"), [(False, 2), (True, 1)])
def test_a_crop_at_half_a_pixel_goes_where_the_card_says(round_down, start):
    pixels = prepare(scene(7, 4), Preprocess(size=(4, 4), resize=(4, 4), round_down=round_down))
    assert (pixels == np.asarray(scene(7, 4))[:, start : start + 4]).all()


def test_folders_are_read_without_their_clutter(tmp_path):
    for name in [
        "cafe\u0301/a.txt",
        "cafe\u0301/trip/b.JPG",
        "cafe\u0301/.DS_Store",
        "dog/Thumbs.db",
        "__MACOSX/c",
        "notes",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "dog/up").symlink_to(tmp_path)
    assert [(path.name, label) for path, label in labelled_files(tmp_path)] == [("a.txt", "café"), ("b.JPG", "café")]


@pytest.mark.skipif(not SHARED.exists(), reason="needs the shared format samples")
def test_every_format_sample_is_served(served):
    files = [path for path in (SHARED / "data/formats").glob("*/**/*") if path.is_file()]
    photos = [path for path in files if path.suffix not in ("", ".txt", ".rst", ".markdown", ".README")]
    assert len(photos) >= 197
    for path in photos:
        assert served[1].infer(path).predictions, path
