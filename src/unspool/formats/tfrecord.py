"""TFRecord files of `Example` messages.

A record can hold hundreds of megabytes of frames. A protobuf library would have to parse it all
for one of them, so this hops over the wire format to the bytes that are wanted.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

import google_crc32c
import numpy as np

from ..checks import Array

Bytes = bytes | mmap.mmap
BYTES, FLOATS, INTEGERS = 1, 2, 3  # the kinds of list, by their field numbers
HEADER, FOOTER, PIECE = struct.Struct("<QI"), struct.Struct("<I"), 1 << 20


def mapped(file: Path) -> Bytes:
    with file.open("rb") as opened:
        is_empty = not opened.read(1)
        return b"" if is_empty else mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)


def _checksum(data: Bytes, start: int, stop: int) -> int:
    crc = 0
    for low in range(start, stop, PIECE):
        crc = google_crc32c.extend(crc, data[low : min(low + PIECE, stop)])
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def records(data: Bytes) -> Iterator[tuple[int, int]]:
    """The start and stop of each payload."""
    at = 0
    while at < len(data):
        if at + HEADER.size > len(data):
            raise ValueError("it is cut short")
        length, checksum = HEADER.unpack_from(data, at)
        if checksum != _checksum(data, at, at + 8):
            raise ValueError(f"the header of the record at byte {at:,} is damaged")
        start, at = at + HEADER.size, at + HEADER.size + length + FOOTER.size
        if at > len(data):
            raise ValueError("it is cut short")
        yield start, start + length


def verify(data: Bytes, start: int, stop: int) -> None:
    if FOOTER.unpack_from(data, stop)[0] != _checksum(data, start, stop):
        raise ValueError(f"the record at byte {start - HEADER.size:,} fails its checksum")


def _field(data: Bytes, at: int, limit: int) -> tuple[int, int, int]:
    """The number, start and stop of a field that has a length, as all do in an `Example`."""
    tag, length = data[at], data[at + 1]
    at += 2
    if length > 127:
        length, shift = length & 127, 7
        while shift < 64:
            byte = data[at]
            length, shift, at = length | (byte & 127) << shift, shift + 7, at + 1
            if byte < 128:
                break
    if tag & 0x87 != 2 or at + length > limit:
        raise ValueError("a record is not a packed `Example` message")
    return tag >> 3, at, at + length


def features(data: Bytes, start: int, stop: int) -> dict[bytes, tuple[int, int]]:
    """The start and stop of each `Feature` of an `Example`, by its key."""
    found = {}
    while start < stop:
        _, at, start = _field(data, start, stop)
        while at < start:
            _, low, at = _field(data, at, start)
            parts = {1: (0, 0), 2: (0, 0)}
            while low < at:
                number, begin, low = _field(data, low, at)
                parts[number] = begin, low
            found[data[parts[1][0] : parts[1][1]]] = parts[2]
    return found


def pieces(data: Bytes, start: int, stop: int) -> tuple[int, list[tuple[int, int]]]:
    """A feature's kind, and where its items lie or, for numbers, its packed runs of them."""
    if start == stop:
        return BYTES, []
    kind, at, stop = _field(data, start, stop)
    found = []
    while at < stop:
        _, begin, at = _field(data, at, stop)
        found.append((begin, at))
    return kind, found


def numbers(data: Bytes, start: int, stop: int) -> Array:
    """A feature's list, as float32 or int64."""
    kind, runs = pieces(data, start, stop)
    packed = b"".join([data[low:high] for low, high in runs])
    if kind == FLOATS:
        return np.frombuffer(packed, "<f4")
    if kind != INTEGERS and runs:
        raise ValueError("it holds bytes, not numbers")
    raw = np.frombuffer(packed, np.uint8)
    if packed.isascii():
        return raw.astype(np.int64)
    # Each integer is in groups of 7 bits, lowest first, of which the last has no top bit.
    firsts = np.flatnonzero(np.roll(raw < 128, 1))
    places = np.arange(len(raw)) - firsts.repeat(np.diff(firsts, append=len(raw)))
    groups = (raw & 127).astype(np.uint64) << (7 * places).astype(np.uint64)
    return np.asarray(np.bitwise_or.reduceat(groups, firsts).view(np.int64))
