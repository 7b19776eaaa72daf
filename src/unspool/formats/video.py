"""Decoding video by frame number.

Packets go straight from the file to a decoder that all files of one coding share, so no file
stays open, and the cost of a frame does not grow with the number of files.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from ..checks import Array
from ..dataset.cache import Cache
from ..dataset.layout import Column, Size
from ..kernels.index import Ints
from ..schema import Field
from .clips import Clip, Coding, Packets, index
from .pictures import check_size, nearest

DECODERS_PER_THREAD, MOST_PROBES = 4, 8
DEPTH_PIXELS = "gray12le"
# From PyAV 17 on, conversion starts threads unless told not to, and those do not survive a fork.
_ONE_THREAD: dict[str, Any] = {"threads": 1} if int(av.__version__.split(".")[0]) >= 17 else {}
_local = threading.local()


class _Decoder:
    def __init__(self, coding: Coding) -> None:
        check_size(coding.height, coding.width)
        self._coding, self._is_h264 = coding, coding.codec == "h264"
        self._codecs: dict[bool, Any] = {}
        self.reformatter = VideoReformatter()

    def _codec(self, keyframe: Any) -> Any:
        """One that reports damage, rather than hiding it, unless the keyframe is of an open group.

        Those mention frames that came before them, which H.264's decoder would report as well.
        """
        coding = self._coding
        strict = not self._is_h264 or _is_idr(memoryview(keyframe), coding.extradata)
        if strict not in self._codecs:
            codec: Any = av.CodecContext.create(coding.codec, "r")
            codec.extradata, codec.height, codec.width = (
                coding.extradata,
                coding.height,
                coding.width,
            )
            codec.colorspace, codec.color_range = coding.colorspace, coding.color_range
            codec.thread_count, codec.options = 1, {"err_detect": "explode"} if strict else {}
            codec.open()
            self._codecs[strict] = codec
        self._codecs[strict].flush_buffers()
        return self._codecs[strict]

    def frames(self, file: Path, packets: Packets, steps: Ints) -> Iterator[av.VideoFrame]:
        """The frames of rising `steps` [N]. Neighbours are decoded in one run."""
        wanted, keys = packets.frames[steps].T.tolist()
        reached = list(accumulate(wanted, max))
        bounds = [0, *(i for i in range(1, len(keys)) if keys[i] > reached[i - 1] + 1), len(keys)]
        with file.open("rb", buffering=0) as opened:
            for low, high in pairwise(bounds):
                numbers = wanted[low:high]
                run = self._run(opened, packets.places, keys[low], set(numbers))
                frame = None
                for number in numbers:
                    if frame is None or frame.pts != number:
                        frame = next((found for found in run if found.pts == number), None)
                    if frame is None or frame.is_corrupt:
                        raise ValueError("a frame is damaged")
                    yield frame

    def _run(self, file: Any, places: Ints, key: int, wanted: set[int]) -> Iterator[av.VideoFrame]:
        """Frames from a keyframe on, each with its packet's number as its `pts`."""
        for number, (position, size) in enumerate(places[key : max(wanted) + 1].tolist(), key):
            packet = av.Packet(size)
            file.seek(position)
            if file.readinto(packet) < size:
                raise ValueError("it is cut short")
            packet.pts = number
            if number == key:
                codec = self._codec(packet)
            if self._is_h264:  # frames that are not wanted, and that no other is built on
                codec.skip_frame = "DEFAULT" if number in wanted else "NONREF"
            yield from codec.decode(packet)
        yield from codec.decode(None)


def _is_idr(packet: memoryview, extradata: bytes | None) -> bool:
    """Whether a packet of H.264, whose units each follow their length, has one of type 5."""
    width, at = (extradata[4] & 3) + 1 if extradata and len(extradata) > 4 else 4, 0
    while at + width < len(packet):
        if packet[at + width] & 31 == 5:
            return True
        at += width + int.from_bytes(packet[at : at + width])
    return False


def _decoder(coding: Coding) -> _Decoder:
    decoders: Cache = vars(_local).get("decoders") or Cache(DECODERS_PER_THREAD, lambda _: 1)
    _local.decoders = decoders
    return decoders.get(coding, partial(_Decoder, coding))


class Camera:
    """`clip_of(episode)` gives the clip, and the row of it that is the episode's step 0.

    `depths` [4096] are what the codes of a depth stream stand for.
    """

    def __init__(
        self, clip_of: Callable[[int], tuple[Clip, int]], blocks: Cache, depths: Array | None = None
    ) -> None:
        self._clip_of, self._blocks, self._depths = clip_of, blocks, depths

    def column(self, episodes: int, declared: Field) -> Column:
        """Its field is that of the first stream that can be read, or else the `declared` one."""
        for clip in islice(self._present(range(episodes)), MOST_PROBES):
            with suppress(av.FFmpegError, OSError, ValueError):
                packets = self._packets(clip)
                size, keys = (
                    packets.coding[2:4],
                    np.unique(packets.frames[:, 1], return_counts=True),
                )
                check_size(*size)
                is_depth = packets.coding.pixels == DEPTH_PIXELS and self._depths is not None
                field = Field((*size, 1)) if is_depth else Field((*size, 3), np.uint8)
                return self._column(field, int(keys[1].max()), None)
        return self._column(declared, 1, None)

    def _present(self, episodes: Sequence[int]) -> Iterator[Clip]:
        for episode in episodes:
            with suppress(ValueError, OSError):
                if (clip := self._clip_of(episode)[0]).file.exists():
                    yield clip

    def _column(self, field: Field, stride: int, size: Size | None) -> Column:
        if size:
            field = Field((*size, field.shape[2]), field.dtype)
        return Column(
            field,
            partial(self.read, field, size),
            lambda episode: self._clip_of(episode)[0].file,
            stride,
            is_video=True,
            resized=partial(self._column, field, stride),
        )

    def surplus(self, episode: int) -> int:
        return self._packets(self._clip_of(episode)[0]).surplus

    def _packets(self, clip: Clip) -> Packets:
        return self._blocks.get(clip[:4], partial(index, clip))

    def read(self, field: Field, size: Size | None, episode: int, steps: Ints) -> Iterator[Array]:
        clip, first = self._clip_of(episode)
        packets, (height, width, _) = self._packets(clip), field.shape
        decoder, is_depth = _decoder(packets.coding), field.dtype != np.uint8
        for frame in decoder.frames(clip.file, packets, steps + first):
            if (frame.format.name == DEPTH_PIXELS) != is_depth:
                raise ValueError(f"its pixels are {frame.format.name}, unlike the camera's others")
            if not size and (frame.height, frame.width) != (height, width):
                raise ValueError(
                    f"its frames are {frame.height} x {frame.width}, but the camera's others are "
                    f"{height} x {width}; open the dataset with `resize=`"
                )
            if is_depth and self._depths is not None:
                codes: Array = frame.to_ndarray()
                yield self._depths.take(nearest(codes, size) if size else codes)[..., None]
            else:
                rgb = decoder.reformatter.reformat(frame, width, height, "rgb24", **_ONE_THREAD)
                plane: Any = rgb.planes[0]  # `to_ndarray` takes as long as the copy that follows
                yield np.ndarray(field.shape, np.uint8, plane, 0, (plane.line_size, 3, 1))
