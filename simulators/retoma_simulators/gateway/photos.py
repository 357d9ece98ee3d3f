"""Stand-ins for photos: noise, with no face in it."""

import io
import random

from PIL import Image

WIDTH, HEIGHT = 480, 640
# What a JPEG of these dimensions takes when it is blank, and for each row of noise.
BLANK, ROW = 5400, 260


def photo(seed: int | str, size: int = 10_000) -> bytes:
    """A JPEG in the terminals' profile, different for each seed, of about `size` bytes (at most 90,000)."""
    rows = max(8, (size - BLANK) // ROW)
    noise = Image.frombytes("L", (WIDTH, rows), random.Random(seed).randbytes(WIDTH * rows))
    image, saved = Image.new("RGB", (WIDTH, HEIGHT), "gray"), io.BytesIO()
    image.paste(noise)
    image.save(saved, "JPEG", quality=75, subsampling="4:2:0")
    return saved.getvalue()
