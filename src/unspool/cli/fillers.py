"""Steps that a vector environment only took in order to reset."""

from collections.abc import Mapping

import numpy as np

from ..checks import Array
from ..nested import is_under

FEWEST = 2


class Fillers:
    """Under next-step autoreset, the call after an end leads from its final observation to a new
    start, for no reward. Stored, it is the next episode's step 0. Episodes are added in order.
    """

    def __init__(self) -> None:
        self._finals: set[int] = set()
        self._last: Array | None = None
        self._suspects: list[int] = []
        self._judged = 0

    def add(self, episode: int, fields: Mapping[str, Array], reward: Array) -> None:
        observed = [
            values.reshape(len(values), values[0].size)
            for name, values in fields.items()
            if (is_under(name, "obs") or name.startswith("observation."))
            and values.dtype.kind == "f"
        ]
        if not observed or not np.isfinite(obs := np.hstack(observed, dtype=np.float64)).all():
            return
        if self._last is not None and self._last.shape == obs[0].shape and len(obs) > 2:
            with np.errstate(over="ignore"):
                moves = np.linalg.norm(np.diff(obs, axis=0), axis=1)
                gap = np.linalg.norm(obs[0] - self._last)
            # With no final observations stored, step 0 only lies close to the last row before it.
            goes_on = hash(obs[0].tobytes()) in self._finals or gap < moves[0] / 2
            self._judged += 1
            if (
                goes_on
                and reward[0] == 0
                and moves[0] > 2 * max(moves[1], np.median(moves[1:])) > 0
            ):
                self._suspects.append(episode)
        self._last = obs[-1].copy()
        self._finals.add(hash(self._last.tobytes()))

    def found(self) -> list[int]:
        """The episodes that start with one, if most do; a few may look so by chance."""
        return self._suspects if len(self._suspects) >= max(self._judged / 2, FEWEST) else []
