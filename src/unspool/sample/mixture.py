"""Rows from several samplers in one batch."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import checks
from ..checks import Array
from ..errors import EmptyError, InputError, InputTypeError, RangeError
from ..kernels.draw import share_out
from ..kernels.index import NONE, Ints
from ..limits import require_memory
from ..ragged import offsets_of
from .batcher import Batcher, Keys, Pools, key_of
from .builder import Batch
from .joining import join

TAG = 1 << 62  # no store has such ids, so none can mistake a mixture's for its own


class Mixture(Batcher):
    """Batches whose rows come from `samplers`, in shares set by `weights`.

    Rows are grouped by sampler, and `source` [B] says which. Shares vary at random or, with
    `exact`, by less than one row. A field whose shape differs between samplers is padded with
    zeros, and its mask then covers the axes that differ. A field that some lack is refused, unless
    `fill_missing` gives their rows zeros and a false mask.

    Each `id` also names its sampler, so `update_priorities` finds the right one; `split_ids` gives
    the plain ones. `at` numbers the samplers' episodes in turn. Each sampler draws by its own seed.
    """

    def __init__(
        self,
        samplers: Iterable[Batcher],
        weights: ArrayLike,
        *,
        exact: bool = False,
        fill_missing: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self._parts = tuple(samplers) if np.iterable(samplers) else ()
        if not self._parts or not all(isinstance(part, Batcher) for part in self._parts):
            raise InputTypeError(
                f"samplers must be a list of one or more samplers, got {samplers!r}"
            )
        self._nested = np.array([isinstance(part._unmapped(), Mixture) for part in self._parts])
        self.weights = weights
        self._exact = checks.flag("exact", exact)
        self._fill_missing = checks.flag("fill_missing", fill_missing)

    @property
    def samplers(self) -> tuple[Batcher, ...]:
        """Its parts, in the order that `source` numbers them."""
        return self._parts

    @property
    def weights(self) -> Array:
        """[P]: the shares, which sum to 1. Assign to change them."""
        return self._shares

    @weights.setter
    def weights(self, weights: ArrayLike) -> None:
        shares = checked_shares(weights, len(self._parts))
        shares /= shares.max()
        self._share_by(shares / shares.sum())

    def _share_by(self, shares: Array) -> None:
        shares.flags.writeable = False
        self._shares, self._totals = shares, shares.cumsum() / shares.cumsum()[-1]

    def __repr__(self) -> str:
        return (
            f"Mixture({list(self._parts)}, {self._shares.round(4).tolist()}, exact={self._exact})"
        )

    def sample(self, n: int) -> Batch:
        """A batch of `n` rows."""
        batch = self._mixed(n, self._key, self._draws, lambda _, part, count: part.sample(count))
        self._draws += 1
        return batch

    def _drawn(self, n: int, key: int, draw: int) -> Batch:
        return self._mixed(n, key, draw, lambda i, part, m: part._drawn(m, key_of(key, i), draw))

    def _mixed(
        self, n: int, key: int, draw: int, take: Callable[[int, Batcher, int], Batch]
    ) -> Batch:
        n, counts = self._checked_size(n), np.zeros(len(self._parts), np.int64)
        share_out(self._totals, n, self._exact, key, draw, counts)
        batches = {}
        for number, part in self._active():
            try:
                batches[number] = (
                    take(number, part, int(counts[number])) if counts[number] else part._nothing()
                )
            except EmptyError as error:
                raise EmptyError(f"sampler {number} of the mixture has nothing: {error}") from None
        return self._joined(batches)

    def at(self, episode: ArrayLike, step: ArrayLike) -> Batch:
        """The rows of chosen anchors, grouped by sampler. Both arrays are [B]."""
        numbers, steps = checks.paired(episode, step)
        bounds = offsets_of([part._episode_count() for part in self._parts])
        if (outside := (numbers < -bounds[-1]) | (numbers >= bounds[-1])).any():
            raise RangeError(f"there is no episode {numbers[outside][0]} among {bounds[-1]:,}")
        numbers[numbers < 0] += bounds[-1]
        owners = bounds.searchsorted(numbers, "right") - 1
        return self._joined(
            {
                number: part.at(numbers[owners == number] - bounds[number], steps[owners == number])
                for number, part in self._active()
            }
        )

    def split_ids(self, ids: ArrayLike) -> tuple[Ints, Ints]:
        """For each of a mixture's ids, its sampler's number and its id there. -1 gives -1 twice."""
        tagged = checks.integers("ids", ids)
        if (foreign := (tagged < TAG) & (tagged != NONE)).any():
            raise RangeError(
                f"id {checks.first_of(tagged, foreign)} is not a mixture's; "
                'ids come from its `batch["id"]`, and -1 stands for none'
            )
        plain, owners = np.divmod(tagged - TAG, len(self._parts))
        plain += TAG * self._nested[owners]
        return np.where(tagged == NONE, NONE, owners), np.where(tagged == NONE, NONE, plain)

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> None:
        """Send each priority to its id's sampler. Those without priorities are passed over."""
        if not self._is_prioritized():
            raise InputError("none of this mixture's samplers has `priority=Prioritized()`")
        owners, plain = self.split_ids(ids)
        self._check_parts(owners, plain)
        for number, part in self._active():
            if part._is_prioritized():  # each sees every priority, so the first refuses bad ones
                part.update_priorities(np.where(owners == number, plain, NONE), priorities)

    def _active(self) -> list[tuple[int, Batcher]]:
        """The samplers by number, less those that are both empty and of weight 0."""
        shares = self._shares.tolist()
        return [
            (i, part) for i, part in enumerate(self._parts) if shares[i] or not part._is_empty()
        ]

    def _tagged(self, ids: Ints, number: int) -> Ints:
        plain = ids & TAG - 1 if self._nested[number] else ids
        tagged = plain * len(self._parts) + (TAG + number)
        tagged[ids == NONE] = NONE
        return tagged

    def _joined(self, batches: dict[int, Batch]) -> Batch:
        for number, batch in batches.items():
            batch["id"] = self._tagged(batch["id"], number)
        return join(batches, self._fill_missing)

    def _is_empty(self) -> bool:
        return all(part._is_empty() for part in self._parts)

    def _is_prioritized(self) -> bool:
        return any(part._is_prioritized() for part in self._parts)

    def _stamp(self) -> Hashable:
        return self._shares.tobytes(), *(part._stamp() for part in self._parts)

    def _episode_count(self) -> int:
        return sum(part._episode_count() for part in self._parts)

    def _checked_size(self, size: Any) -> int:
        count = checks.integer("the batch size", size, 1)
        require_memory(32 * count, f"a batch of {count:,}", "ask for fewer")
        return count

    def _check_ids(self, ids: Ints) -> None:
        self._check_parts(*self.split_ids(ids))

    def _check_parts(self, owners: Ints, plain: Ints) -> None:
        for number, part in enumerate(self._parts):
            part._check_ids(plain[owners == number])

    def _anchor_ids(self) -> Ints:
        parts = [(number, part) for number, part in enumerate(self._parts) if self._shares[number]]
        return np.concatenate([self._tagged(part._anchor_ids(), number) for number, part in parts])

    def _relatives(self) -> list[Mapping[str, str]]:
        return [relative for part in self._parts for relative in part._relatives()]

    def _spread(
        self, ids: Ints, rng: np.random.Generator, memory: int, workers: int
    ) -> tuple[Keys, Pools]:
        (owners, plain), keys = self.split_ids(ids), np.empty(len(ids))
        pools: Pools = {}
        present = np.flatnonzero(np.bincount(owners))
        for number in present:
            own, share = owners == number, memory // len(present)
            keys[own], found = self._parts[number]._spread(plain[own], rng, share, workers)
            pools = {**pools, **found}
        return keys, pools

    def _batch_of_ids(self, ids: Ints, key: int, draw: int, pools: Pools) -> Batch:
        owners, plain = self.split_ids(ids)
        return self._joined(
            {
                i: part._batch_of_ids(plain[owners == i], key ^ i, draw, pools)
                for i, part in self._active()
            }
        )


def checked_shares(weights: ArrayLike, count: int) -> Array:
    shares = checks.as_numbers("weights", weights)
    if shares.shape != (count,):
        raise InputError(f"weights must be {count} numbers, got {weights!r}")
    shares = checks.finite("weights", shares.astype(np.float64))
    if shares.min() < 0 or shares.max() == 0:
        raise InputError(f"weights must be 0 or more, and not all 0, got {weights!r}")
    return shares
