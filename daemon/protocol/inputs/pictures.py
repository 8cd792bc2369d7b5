"""Decodes an image file into the small, upright sRGB picture that an encoder reads."""

import base64
import contextlib
import functools
import io
import re
from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, ImageOps
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile
from PIL.WebPImagePlugin import WebPImageFile

from ...errors import RequestError

_MAX_ASPECT = 4
_THUMBNAIL_SIDE = 128
_REDUCING_GAP = 2  # quick reductions stop at twice the final size, and a good filter does the rest

# Opened by class and not by `Image.open`, whose size limit is a global of the whole process.
# A phone's multi-picture (MPO) file starts with an ordinary JPEG.
_DECODERS: dict[bytes, type[ImageFile.ImageFile]] = {
    rb"\x89PNG\r\n\x1a\n": PngImageFile,
    rb"\xff\xd8\xff": JpegImageFile,
    rb"RIFF....WEBP": WebPImageFile,
}
_OTHER_FORMATS = {
    rb"GIF8": "GIF",
    rb"BM....\0\0": "BMP",
    rb"II\*\0|MM\0\*": "TIFF",
    rb"....ftypavi": "AVIF",
    rb"....ftyp(hei|hev|mif1)": "HEIC",
    rb"%PDF": "PDF",
    rb"\s*<(svg|\?xml)": "SVG",
}

Size = tuple[float, float]
Fit = Callable[[int, int], tuple[Size, Size]]
"""From an image's width and height: the size of the central part to keep, and its new size."""


def squeezed(side: int) -> Fit:
    """Fit all of the image into a square."""
    return lambda width, height: ((width, height), (side, side))


def reduced(side: int) -> Fit:
    """Fit the shorter side within `side`. A long strip is cut to its middle."""

    def fit(width: int, height: int) -> tuple[Size, Size]:
        short = min(width, height)
        width, height = min(width, short * _MAX_ASPECT), min(height, short * _MAX_ASPECT)
        scale = min(1, side / short)
        return (width, height), (width * scale, height * scale)

    return fit


def decode(content: bytes, fit: Fit, max_pixels: int | None = None) -> Image.Image:
    """Decode the first frame as RGB. Anything wrong with the file is a RequestError."""
    decoder = _decoder_for(content)
    try:
        with decoder(io.BytesIO(content)) as image:
            if max_pixels is not None and image.width * image.height > max_pixels:
                raise RequestError(
                    "too_large",
                    f'"image" has {image.width:,} x {image.height:,} pixels; the limit is'
                    f" {max_pixels:,} in all.",
                )
            image.verify()  # a PNG's checksums, which decoding does not read
        with decoder(io.BytesIO(content)) as image:
            return _picture(image, fit)
    except RequestError:
        raise
    except Exception as error:  # a damaged file can make a decoder raise nearly anything
        raise RequestError(
            "invalid_input", f'"image" is a damaged or truncated {decoder.format} file ({error}).'
        ) from None


def thumbnail(content: bytes) -> str:
    """Give a data URI of the whole image, small enough to list by the hundred."""

    def fit(width: int, height: int) -> tuple[Size, Size]:
        scale = min(1, _THUMBNAIL_SIDE / max(width, height))
        return (width, height), (width * scale, height * scale)

    file = io.BytesIO()
    decode(content, fit).save(file, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _decoder_for(content: bytes) -> type[ImageFile.ImageFile]:
    for signature, decoder in _DECODERS.items():
        if re.match(signature, content, re.DOTALL):
            return decoder
    for signature, name in _OTHER_FORMATS.items():
        if re.match(signature, content, re.DOTALL):
            raise RequestError(
                "invalid_input", f'"image" is in {name} format. Convert it to PNG, JPEG or WebP.'
            )
    raise RequestError(
        "invalid_input",
        '"image" is not the content of a PNG, JPEG or WebP file. A URL or a path is never opened.',
    )


def _picture(image: ImageFile.ImageFile, fit: Fit) -> Image.Image:
    width, height = image.size
    kept, exact = fit(width, height)
    size = max(1, round(exact[0])), max(1, round(exact[1]))
    # A JPEG can be decoded at a half, a quarter or an eighth of its size.
    needed = (width * size[0] / kept[0], height * size[1] / kept[1])
    draft = image.draft(None, (round(needed[0] * _REDUCING_GAP), round(needed[1] * _REDUCING_GAP)))
    scale = draft[1][2] / width if draft else 1
    left, top = (width - kept[0]) // 2, (height - kept[1]) // 2
    box = (left * scale, top * scale, (left + kept[0]) * scale, (top + kept[1]) * scale)
    image.load()
    small = _opaque(image).resize(size, Image.Resampling.BICUBIC, box, _REDUCING_GAP)
    picture = _in_srgb(small, image.info.get("icc_profile"))
    picture.info = {}  # metadata can outweigh the pixels, and must not reach a thumbnail
    with contextlib.suppress(Exception):  # damaged EXIF data does not spoil the picture
        picture.getexif()[ExifTags.Base.Orientation] = image.getexif()[ExifTags.Base.Orientation]
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _opaque(image: Image.Image) -> Image.Image:
    """Convert to 8-bit grey, RGB or CMYK, with white behind whatever was transparent."""
    if image.mode == "I;16":
        deep = np.asarray(image)
        shallow = (deep >> 8).astype(np.uint8)
        if "transparency" in image.info:
            shallow[deep == image.info["transparency"]] = 255
        return Image.fromarray(shallow)
    mode = "L" if image.mode in ("1", "L", "LA") else "CMYK" if image.mode == "CMYK" else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
    canvas = Image.new(mode, image.size, "white")
    canvas.paste(layer, mask=layer)
    return canvas


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    transform = _transform(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Make a profile's transform to sRGB. A damaged one is ignored, as viewers do."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        return None
