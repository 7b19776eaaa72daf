"""Which packets of an MP4 file hold the frames of an episode."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from ..checks import Array
from ..kernels.index import Ints

SEEK_MARGIN = 1.0  # seconds; seeking goes by decoding time, which runs ahead of display time


class Clip(NamedTuple):
    """The frames of a file from `start` to `stop` seconds, for `rows` steps."""

    file: Path
    rows: int
    start: float = 0.0
    stop: float | None = None
    times: Callable[[], Array] | None = None  # [rows]: seconds; used if there are more frames


class Coding(NamedTuple):
    codec: str
    extradata: bytes | None
    height: int
    width: int
    pixels: str | None
    colorspace: int
    color_range: int


class Packets(NamedTuple):
    """Packets are numbered in decoding order."""

    coding: Coding
    places: Ints  # [P, 2]: position and size in the file
    frames: Ints  # [rows, 2]: each row's packet, and the keyframe to decode it from
    surplus: int  # frames that no row has

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self.frames.nbytes


def index(clip: Clip) -> Packets:
    # Naming the format keeps FFmpeg from following a playlist that poses as a video.
    with av.open(str(clip.file), format="mp4") as container:
        if not container.streams.video or not (stream := container.streams.video[0]).codec_context:
            raise ValueError("it has no video stream that FFmpeg can decode")
        codec, ticks = stream.codec_context, 1 / float(stream.time_base or 1)
        coding = Coding(
            codec.name,
            codec.extradata,
            codec.height,
            codec.width,
            codec.pix_fmt,
            codec.colorspace,
            codec.color_range,
        )
        half = ticks / float(stream.average_rate or 30) / 2  # of a frame
        origin = (stream.start_time or 0) + clip.start * ticks
        stop = math.inf if clip.stop is None else origin + (clip.stop - clip.start) * ticks - half
        if clip.start > SEEK_MARGIN:
            container.seek(int(origin - SEEK_MARGIN * ticks), stream=stream)
        listed = []
        for packet in container.demux(stream):
            if not packet.size or packet.is_corrupt or (packet.dts or 0) >= stop:
                break
            listed.append(
                (packet.pos, packet.size, packet.pts, packet.is_keyframe, packet.is_discard)
            )
    table = np.array(listed, np.int64).reshape(-1, 5)
    times, keys = table[:, 2], np.flatnonzero(table[:, 3])
    shown = np.flatnonzero((table[:, 4] == 0) & (times >= origin - half) & (times < stop))
    shown = shown[times[shown].argsort()]
    surplus = len(shown) - clip.rows
    shown = shown[_frames_of_rows(clip, (times[shown] - origin) / ticks, half / ticks)]
    # Frames that are shown before their keyframe need the keyframe before it.
    starts = times[keys].searchsorted(times[shown], "right") - 1
    if (starts < 0).any():
        raise ValueError("its first frames have no keyframe")
    return Packets(coding, table[:, :2].copy(), np.column_stack([shown, keys[starts]]), surplus)


def _frames_of_rows(clip: Clip, seconds: Array, half: float) -> Ints:
    """[rows]: one frame per row if the counts agree, or else the one that is nearest in time."""
    if len(seconds) == clip.rows:
        return np.arange(clip.rows)
    if len(seconds) < clip.rows or clip.times is None:
        where = f" from {clip.start:g} s" if clip.start else ""
        raise ValueError(f"it has {len(seconds):,} frames{where}, for {clip.rows:,} rows")
    wanted = clip.times().astype(np.float64)
    if not (np.diff(wanted, prepend=-half) >= 0).all() or wanted[-1] > seconds[-1] + 2 * half:
        raise ValueError(
            f"it has {len(seconds):,} frames for {clip.rows:,} rows, whose timestamps do not "
            f"rise within its {seconds[-1]:g} s"
        )
    return np.searchsorted((seconds[:-1] + seconds[1:]) / 2, wanted)
