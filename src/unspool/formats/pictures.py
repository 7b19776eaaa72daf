"""Frames that are stored one by one, as JPEG or PNG, and resizing them."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..checks import Array
from ..dataset.layout import Column, Size
from ..kernels.index import Ints
from ..schema import Field

MOST_PIXELS = 2**26
_FORMATS = "JPEG", "PNG", "TIFF", "WEBP"  # some of Pillow's other readers run programs
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def is_picture(data: bytes) -> bool:
    return data.startswith((b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"))


def check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MOST_PIXELS:
        raise ValueError(f"a frame must have 1 to {MOST_PIXELS:,} pixels, not {height} x {width}")


def decoded(data: bytes, channels: int | None = None) -> Array:
    """[H, W, C]. Pictures of 8 bits come as grey, RGB or RGBA, by default as they are stored."""
    try:
        picture: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        raise ValueError(f"a frame is not one of {', '.join(_FORMATS)}") from None
    check_size(picture.height, picture.width)
    if picture.mode[0] not in "IF":
        own = picture.mode if picture.mode in _MODES.values() else "RGB"
        if (mode := _MODES.get(channels or 0, own)) != picture.mode:
            picture = picture.convert(mode)
    return np.atleast_3d(np.asarray(picture))


def field_of(data: bytes, grey_axis: bool = False) -> Field:
    """[H, W, C], or for a grey picture [H, W] unless it is to have a `grey_axis`."""
    frame = decoded(data)
    return Field(frame.shape if grey_axis or frame.shape[2] > 1 else frame.shape[:2], frame.dtype)


def decoder(field: Field) -> Callable[[bytes], Array]:
    """For frames of a field, [H, W, C] or grey [H, W]. Their size is not checked."""
    if len(field.shape) == 2:
        return lambda data: decoded(data, 1)[..., 0]
    return lambda data: decoded(data, field.shape[2])


def picture_column(
    field: Field, encoded: Callable[[int, Ints], Iterable[bytes]], stride: int = 1
) -> Column:
    decode = decoder(field)
    return Column(field, lambda episode, steps: map(decode, encoded(episode, steps)), stride=stride)


def resized(column: Column, size: Size) -> Column:
    """Bytes are filtered bilinearly. Other values, such as depths, must not be blended."""
    if column.resized:
        return column.resized(size)

    def resize(frame: Any) -> Array:
        if frame.dtype != np.uint8:
            return nearest(frame, size)
        if frame.shape[2:] != (3,) and frame.ndim == 3:  # Pillow would weigh by a fourth channel
            return np.stack([resize(plane) for plane in np.moveaxis(frame, 2, 0)], axis=2)
        return np.asarray(Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR))

    def read(episode: int, steps: Ints) -> Iterator[Array]:
        return map(resize, column.read(episode, steps))

    field = Field((*size, *column.field.shape[2:]), column.field.dtype)
    return Column(field, read, column.file, column.stride)


def nearest(frame: Array, size: Size) -> Array:
    rows, columns = (
        ((np.arange(new) + 0.5) * (old / new)).astype(int)
        for old, new in zip(frame.shape, size, strict=False)
    )
    return np.asarray(frame[rows[:, None], columns])
