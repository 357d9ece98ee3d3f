"""Decodes a picture and saves it in the profile. Only worker processes import this."""

import contextlib
import io

from PIL import ExifTags, Image, ImageCms
from pillow_heif import register_heif_opener

from retoma_reception.photos.profile import MAX_BYTES, BadPhoto, fitted, padded

FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "GIF", "TIFF")
# Above a 64-megapixel camera's 9248 by 6944.
MAX_PIXELS = 65_000_000
# Terminals need about this much between the eyes alone.
MIN_SIDE = 60
# By EXIF orientation. Those from 5 on swap width and height.
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
QUALITIES = (90, 85, 80, 70, 60, 45, 30, 15, 5)

register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


def convert(data: bytes) -> bytes:
    try:
        picture = _read(data)
    except BadPhoto:
        raise
    except Image.DecompressionBombError:
        raise BadPhoto(413, f"has far more than the limit of {MAX_PIXELS:,} pixels") from None
    except Exception:
        # Decoders raise all sorts, and their words may quote the file.
        raise BadPhoto(422, "cannot be decoded: the image is damaged or cut short") from None
    # A new image has none of the old one's metadata.
    canvas = Image.new("RGB", padded(*picture.size), "white")
    canvas.paste(picture, ((canvas.width - picture.width) // 2, (canvas.height - picture.height) // 2))
    for quality in QUALITIES:
        canvas.save(saved := io.BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
        if saved.tell() <= MAX_BYTES:
            return saved.getvalue()
    raise BadPhoto(422, f"does not compress to {MAX_BYTES:,} bytes")


def _read(data: bytes) -> Image.Image:
    """Upright, opaque, in sRGB and at its final size."""
    image = Image.open(io.BytesIO(data), formats=FORMATS)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise BadPhoto(413, f"has {width} by {height} pixels, and the limit is {MAX_PIXELS:,} in all")
    if min(width, height) < MIN_SIDE:
        raise BadPhoto(422, f"has {width} by {height} pixels, and a face needs at least {MIN_SIDE} each way")
    # A JPEG can be decoded at a fraction of its size, and of the cost. Which way is up is not known yet.
    image.draft(None, max(fitted(width, height), fitted(height, width)[::-1]))
    image.load()
    orientation = _orientation(image)
    size = fitted(image.height, image.width)[::-1] if orientation >= 5 else fitted(*image.size)
    picture = _opaque(_in_eight_bits(image).resize(size, Image.Resampling.LANCZOS, reducing_gap=2))
    picture = _in_srgb(picture, image.info.get("icc_profile"))
    return picture.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else picture


def _orientation(image: Image.Image) -> int:
    """Damaged metadata does not spoil a picture."""
    with contextlib.suppress(Exception):
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in UPRIGHT:
            return int(orientation)
    return 1


def _in_eight_bits(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # A plain conversion would clip 16-bit grey to white.
        return image.convert("I").point(lambda level: level / 257).convert("L")
    if image.has_transparency_data:
        return image if image.mode == "RGBA" else image.convert("RGBA")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.mode != "RGBA":
        return picture
    return Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")


def _in_srgb(picture: Image.Image, colours: bytes | None) -> Image.Image:
    """The colour profile is dropped with the other metadata, so it is applied first, if it can be."""
    if colours:
        with contextlib.suppress(ImageCms.PyCMSError):
            srgb = ImageCms.createProfile("sRGB")
            picture = (
                ImageCms.profileToProfile(picture, io.BytesIO(colours), srgb, outputMode="RGB") or picture
            )
    return picture.convert("RGB")
