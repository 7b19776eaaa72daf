"""The on-policy store."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from .. import checks, nested
from ..group import Group, checked_group
from ..kernels.index import OPEN
from ..learn.advantages import normalizing_group
from ..limits import format_bytes
from ..sample.builder import Batch
from ..store.writable import Writable, checked_options
from ..store.writing import Names
from .advantages import Estimator
from .fields import drop_field, field_name, set_field
from .minibatches import Minibatches
from .plan import make_plan
from .store import GrowingStore


class Rollout(Writable):
    """Stores on-policy steps. It grows, never evicts, and is emptied by `clear`.

    It takes the writers and options of `Buffer`. `rollout[name]` reads or sets a field for every
    step, in episode order. A field that is only set that way is *derived*: it lasts until the
    next step comes.
    """

    _store: GrowingStore

    def __init__(
        self, *, schema: Mapping[str, Any] | None = None, allow_nan: Names = (), ragged: Names = ()
    ) -> None:
        self._hold(GrowingStore(checked_options(allow_nan, ragged)), schema)

    def _hold(self, store: GrowingStore, schema: Mapping[str, Any] | None) -> None:
        super().__init__(store, schema)
        self._estimate = Estimator(store)

    @property
    def finished(self) -> int:
        """How many of the stored episodes have ended."""
        with self._store.lock:
            self._store.close_abandoned()
            return self._store.index.ended

    def clear(self) -> None:
        """Forget every step. Writers carry on, and open episodes go on where they stand."""
        with self._store.lock:
            self._store.keep(np.zeros(0, np.int64))

    def take_finished(self, count: int | None = None) -> "Rollout":
        """Move the episodes that have ended, or the oldest `count` of them, to a new rollout.

        The others stay whole, so that long episodes are not lost to short ones.
        """
        with self._store.lock:
            slots = self._slots()
            taken = self._store.tables.episodes["end"][slots] != OPEN
            if count is not None:
                name = f"count, with {taken.sum():,} episodes finished,"
                taken &= taken.cumsum() <= checks.integer(name, count, 0, int(taken.sum()))
            other = Rollout.__new__(Rollout)
            other._hold(self._store.extract(slots[taken]), None)
            self._store.keep(slots[~taken])
            return other

    def __getitem__(self, name: str) -> Any:
        """A copy of a field, a nest of them, or "id": [S, ...], with a row per step."""
        with self._store.lock:
            rows = self._store.steps(may_be_empty=True).rows
            if field_name(name) == "id":
                return self._store.tables.ids_of_rows(rows)
            names = self._store.expand([name], "rollout[...]")
            paths = {leaf: nested.below(self.schema.paths[leaf], name) for leaf in names}
            arrays = self._arrays(names, rows)
            return (
                arrays[0] if name in paths else nested.fill(nested.template(paths.values()), arrays)
            )

    def __setitem__(self, name: str, value: Any) -> None:
        """Overwrite a field, or derive a new one, from [S, ...]."""
        with self._store.lock:
            set_field(self._store, field_name(name), value)

    def __delitem__(self, name: str) -> None:
        """Drop a derived field."""
        with self._store.lock:
            drop_field(self._store, field_name(name))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self.schema.under(name))

    __iter__ = None  # or Python would try `rollout[0]`

    def gae(
        self,
        *,
        gamma: float,
        lam: float,
        bootstrap: Callable[[Batch], ArrayLike] | None = None,
        horizon: int | None = None,
        through_termination: bool = False,
        normalize: bool = False,
        reward: str = "reward",
        value: str = "value",
        into: tuple[str, str] | None = None,
        ranks: Group | None = None,
    ) -> None:
        """Derive `advantage` and `return` from each step's `reward` and `value`, as `gae` does.

        `bootstrap(batch)` returns the [M] values of `batch["next_obs"]`. The batch has a row for
        each end that is not a termination (with `through_termination`, for every end), with the
        fields of its last step and `terminated`. It is called once, and not needed if M is 0.

        For a further signal, name its `reward` and `value` fields. Its results go `into` two
        fields, by default "<reward>_advantage" and "<reward>_return".
        """
        through = checks.flag("through_termination", through_termination)
        options = {"gamma": gamma, "lam": lam, "horizon": horizon, "normalize": normalize}
        with normalizing_group(ranks, normalize)._together("gae"), self._store.lock:
            checks.real("gamma", gamma, 0, 1), checks.real("lam", lam, 0, 1)  # before `bootstrap`
            self._estimate(reward, value, into, bootstrap, through, ranks=ranks, **options)

    def minibatches(
        self,
        count: int,
        *,
        epochs: int = 1,
        by: Literal["steps", "streams", "sequences"] = "steps",
        length: int | None = None,
        state: Names = (),
        seed: int | None = None,
        fields: Names | None = None,
        pad: Any = 0,
        time_major: bool = False,
        packing: bool = False,
        ranks: Group | None = None,
    ) -> Minibatches:
        """Exactly `count` minibatches per epoch, which hold each step once between them.

        - "steps": fields are [B, ...], and sizes differ by at most 1.
        - "streams": [B, T, ...], a whole stream per row; row counts differ by at most 1.
        - "sequences": [B, T, ...], split at episode starts and at `length`, which is then T.
          Minibatches are about equal in real steps.

        Each has the stored `fields` (by default all), `id`, and `weight`, a 0-d factor: its real
        steps over the mean number. With a time axis it has `first` [B, T], true at an episode's
        step 0, and `mask[field]` [B, T]. Padding is `pad`: one value, or a map by field. Fields
        in `state` are [B, ...], from each row's first step. `time_major` gives [T, B, ...], and
        `packing` adds indices for torch's packed sequences. With `ranks`, the mean number is that
        of all their minibatches.
        """
        with (group := checked_group(ranks))._together("minibatches"), self._store.lock:
            plan = make_plan(
                count, epochs, by, length, state, seed, fields, pad, time_major, packing
            )
            return Minibatches(self, self._store, plan, group)

    def _details(self) -> list[str]:
        return [f"{self.observations:,} observations; memory {format_bytes(self.nbytes)}"]
