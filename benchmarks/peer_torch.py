"""torch's `pad_sequence` on each field, and one mask."""

from functools import partial

import torch
import workloads as w
from torch.nn.utils.rnn import pad_sequence

PACKAGES = ("torch",)


def collate(sizes):
    def pad(samples):
        batch = {k: pad_sequence([s[k] for s in samples], batch_first=True) for k in samples[0]}
        lengths = torch.tensor([s["rew"].shape[0] for s in samples])
        batch["mask"] = torch.arange(batch["rew"].shape[1]) < lengths[:, None]
        return batch

    def tensors(n):
        return [{k: torch.from_numpy(v) for k, v in s.items()} for s in w.ragged_samples(n)]

    return {n: partial(pad, tensors(n)) for n in sizes}
