"""SB3's observations as a buffer stores them.

`VecFrameStack` joins frames along an axis that they already have. A buffer gives them their own.
"""

from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..errors import InputError
from ..schema import Field


class Frames:
    """One array of an observation: `shape` to SB3, and `stacked` frames of `field` to a buffer."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, stacked: int | None, order: Any) -> None:
        self._shape, self._stacked = shape, stacked
        self._last, frame = False, list(shape)
        if stacked:
            order = _likely_order(shape, stacked) if order is None else order
            last = checks.choice("channels_order", order, ("first", "last")) == "last"
            if not shape or shape[-last] % stacked:
                raise InputError(
                    f"observations of shape {shape} cannot be {stacked} frames along their {order} "
                    "axis; check `stacked` and `channels_order`"
                )
            self._last = last and len(shape) > 1
            frame[-last] //= stacked
        self.field = Field(frame, dtype)

    def split(self, obs: Any) -> Any:
        """[N, *shape] as [N, S, *frame]. Anything else is left for the writer to refuse."""
        if self._shape == (1,) and np.ndim(obs) == 1:  # of a Discrete space
            obs = np.reshape(obs, (-1, 1))
        if not self._stacked or np.shape(obs)[1:] != self._shape:
            return obs
        frame = self.field.shape
        if self._last:
            return np.moveaxis(np.reshape(obs, (-1, *frame[:-1], self._stacked, frame[-1])), -2, 1)
        return np.reshape(obs, (-1, self._stacked, *frame))

    def join(self, frames: Array) -> Array:
        """The inverse of `split`."""
        return (np.moveaxis(frames, 1, -2) if self._last else frames).reshape(-1, *self._shape)


def _likely_order(shape: tuple[int, ...], stacked: int) -> str:
    """SB3 turns pictures channels first, and Gymnasium stacks on a new first axis."""
    is_picture = len(shape) == 3 and shape[0] < shape[2] and not shape[0] % stacked
    return "first" if is_picture or shape[:1] == (stacked,) else "last"
