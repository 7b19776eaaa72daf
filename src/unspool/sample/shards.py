"""Batches from one rank's shard of a replay, weighted to stand for the whole."""

import numpy as np

from ..errors import InputError
from ..group import Group
from .batcher import Batcher
from .builder import Batch
from .mixture import Mixture
from .sampler import Sampler


def sample_shard(sampler: Batcher, n: int, group: Group) -> Batch:
    """See `Ranks.sample`. Each part of a mixture is a whole of its own."""
    inner = sampler._unmapped()
    parts = [x._unmapped() for x in inner.samplers] if isinstance(inner, Mixture) else [inner]
    leaves = [part for part in parts if isinstance(part, Sampler)]
    if len(leaves) < len(parts):
        raise InputError("a mixture inside a mixture cannot be weighted over ranks; flatten it")
    masses = [leaf._mass() for leaf in leaves]
    batch = sampler.sample(n)
    trees = [leaf._tree() for leaf in leaves]
    drawn = [(tree.least, tree.largest) if tree else (1, 0) for tree in trees]
    own = np.column_stack([masses, drawn])
    masses_of, least_of, largest_of = group._gather("sample", own).T
    factors = np.zeros(len(leaves))
    for i, (leaf, tree) in enumerate(zip(leaves, trees, strict=True)):
        if masses[i] and np.isfinite(least := own[i, 1]):
            beta = leaf.priority.beta if leaf.priority else 0
            factors[i] = masses[i] / masses_of[i].mean() * (least_of[i].min() / least) ** beta
        if tree:
            tree.largest = max(tree.largest, largest_of[i].max())
    by_row = factors[batch["source"]] if isinstance(inner, Mixture) else np.full(n, factors[0])
    batch["weight"] = (batch.get("weight", 1) * by_row).astype(np.float32)
    return batch
