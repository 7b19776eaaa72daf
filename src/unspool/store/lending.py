"""Large blocks of memory that are used again, as fresh pages cost more than filling them."""

import weakref

import numpy as np

from ..checks import Array


class Lender:
    """Lends one of its last `most` blocks again once no array looks into it.

    Idle blocks are dropped when none of them fits.
    """

    def __init__(self, most: int) -> None:
        self._most = most
        self._blocks: list[tuple[Array, weakref.ref[Array]]] = []

    def lend(self, nbytes: int) -> Array:
        for place, (block, loan) in enumerate(self._blocks):
            if loan() is None and nbytes <= len(block) <= 2 * nbytes:
                del self._blocks[place]
                break
        else:
            self._blocks = [entry for entry in self._blocks if entry[1]() is not None]
            block = np.empty(nbytes + nbytes // 4, np.uint8)  # padded batches vary in size
        # Through a memoryview, so that views of the loan keep it alive rather than the block.
        lent = np.frombuffer(block.data, np.uint8, nbytes)
        self._blocks = [(block, weakref.ref(lent)), *self._blocks[: self._most - 1]]
        return lent
