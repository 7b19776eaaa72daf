"""The bounds and defaults of pictures and video, for readers and writers alike."""

from typing import Any

from .. import checks

LONGEST_SIDE = 8192
USUAL_FPS, USUAL_CRF = 30, 18


def checked_fps(name: str, fps: Any) -> float | None:
    return None if fps is None else checks.real(name, fps, 0.01, 10_000)


def checked_crf(name: str, crf: Any) -> int:
    return checks.integer(name, crf, 0, 51)
