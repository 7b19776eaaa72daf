"""Writing frames as video."""

import io
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import av

from ..checks import Array

KEYFRAME_INTERVAL = 4  # short, so that a frame that is drawn alone costs few others


def encoded(frames: Iterable[Array], size: tuple[int, ...], fps: float, crf: int) -> bytes:
    """An MP4 of H.264 from RGB frames [H, W, 3]. With a `crf` of 0 it is lossless."""
    (height, width), data = size[:2], io.BytesIO()
    # Colours are halved in pairs of pixels, which an odd side does not have.
    pixels = "rgb24" if crf == 0 else "yuv444p" if height % 2 or width % 2 else "yuv420p"
    options = {"crf": str(crf), "g": str(KEYFRAME_INTERVAL), "bf": "0", "preset": "veryfast"}
    with av.open(data, "w", format="mp4") as container:
        rate = Fraction(fps).limit_denominator(1001)
        stream: Any = container.add_stream("libx264" if crf else "libx264rgb", rate, options)
        codec = stream.codec_context
        codec.pix_fmt, codec.height, codec.width = pixels, height, width
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return data.getvalue()
