"""Pictures, turned upright, resized and coloured as an input needs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from microinterp.files.ports import Port, affine, real_range
from microinterp.files.reading import Reading, Samples
from microinterp.files.scaling import from_real, normalize
from microinterp.schema import Array, InputError

COLOURS = {1: ("L", "grey"), 3: ("RGB", "RGB"), 4: ("RGBA", "RGBA")}


class Layout(NamedTuple):
    height: int
    width: int
    channels: int
    channels_first: bool = False


def read_picture(path: Path, port: Port, reading: Reading) -> Samples:
    notes: list[str] = []
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"it cannot be read as a picture ({error})") from None
    layout = _layout(port, picture)
    mode, colour = COLOURS[layout.channels]
    size = layout.width, layout.height
    action = "already" if picture.size == size else "resized to"
    notes.append(f"pictures are {action} {layout.width}x{layout.height}, in {colour}")
    picture = _in_mode(picture, mode, notes).resize(size, Image.Resampling.BILINEAR)
    pixels = _scaled(np.asarray(picture).reshape(layout[:3]), port, reading, notes)
    if layout.channels_first:
        pixels = pixels.transpose(2, 0, 1)
    shape = port.shape if pixels.size == port.size else (1, *pixels.shape)
    return Samples([np.ascontiguousarray(pixels).reshape(shape)], [""], notes)


def _layout(port: Port, picture: Image.Image) -> Layout:
    match port.shape:
        case (1, 1, 1, channels) if channels in COLOURS and -1 in (port.info.shape_signature or ()):
            return Layout(picture.height, picture.width, channels)
        case (1, height, width, channels) | (height, width, channels) if (
            channels in COLOURS and min(height, width) > 1
        ):
            return Layout(height, width, channels)
        case (1, channels, height, width) | (channels, height, width) if (
            channels in COLOURS and min(height, width) > 1
        ):
            return Layout(height, width, channels, channels_first=True)
        case (height, width) if min(height, width) > 1:
            return Layout(height, width, 1)
        case (1, size) | (size,):
            channels, rest = divmod(size, picture.height * picture.width)
            if channels in COLOURS and not rest:
                return Layout(picture.height, picture.width, channels)
    raise InputError(f"it is a picture, but input {port} has no height, width and channels for it")


def _in_mode(picture: Image.Image, mode: str, notes: list[str]) -> Image.Image:
    if picture.mode == "F":
        raise InputError("its pixels are floats, with no known range; save them as .npy")
    if picture.mode.startswith("I"):
        notes.append("16-bit pixels are reduced to 8 bits")
        levels = np.clip(np.asarray(picture) / 257, 0, 255).round()
        picture = Image.fromarray(levels.astype(np.uint8))
    if picture.has_transparency_data and mode != "RGBA":
        notes.append("transparent parts are white")
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture.convert("RGBA").convert(mode) if picture.mode == "LAB" else picture.convert(mode)


def _scaled(pixels: Array, port: Port, reading: Reading, notes: list[str]) -> Array:
    """Pixels of 0 to 255 in the input's type: by the flags, the metadata, or the type's custom."""
    metadata, is_quantized = port.metadata, bool(affine(port.info))
    if reading.mean or reading.std:
        return from_real(normalize(pixels, reading.mean, reading.std, notes), port, notes)
    if reading.values == "stored" and port.dtype.itemsize == 1:
        notes.append(f"each pixel's byte is taken as a stored {port.dtype}")
        return pixels.view(port.dtype)
    if reading.values != "auto":
        notes.append("pixels stay 0 to 255")
        return from_real(pixels, port, notes)
    if (metadata.mean or metadata.std) and (is_quantized or port.dtype.kind == "f"):
        source = ", as the model's metadata says"
        return from_real(normalize(pixels, metadata.mean, metadata.std, notes, source), port, notes)
    source = "; the model does not say, so pass --mean and --std if it was trained otherwise"
    if port.dtype.kind == "f":
        return from_real(normalize(pixels, [0], [255], notes, source), port, notes)
    if port.dtype.kind in "iu" and (is_quantized or port.dtype.itemsize == 1):
        limits = np.iinfo(port.dtype)
        real = " (real {:.3g} to {:.3g})".format(*real_range(port.info)) if is_quantized else ""
        notes.append(
            f"pixels 0 to 255 become {port.dtype} {limits.min} to {limits.max}{real}{source}"
        )
        step = (limits.max - limits.min) // 255
        return (pixels.astype(np.int64) * step + limits.min).astype(port.dtype)
    notes.append(f"pixels stay 0 to 255{source}")
    return from_real(pixels, port, notes)
