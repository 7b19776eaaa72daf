"""Train a small chunked policy, with video, on a LeRobot dataset at batch size 4.

Samples hold up to 16 chunks of 24 actions. A block-causal model never lets a chunk see a later
one, so padding on the right changes nothing, and the loss weighs each sample as a batch of one
would.

    python examples/action_chunks.py PATH
"""

import argparse

import torch
from torch import nn

import unspool as us
from unspool.torch import Loader

SIZE, CHUNKS, STRIDE, SIDE = 24, 16, 12, 64
STATE_WIDTH, ACTION_WIDTH, HIDDEN = 64, 64, 128
FRAMES = SIZE // STRIDE


class Policy(nn.Module):
    """Predicts each chunk from its first frame and state, and from the chunks before it."""

    def __init__(self):
        super().__init__()
        self.eyes = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, 4), nn.GELU(), nn.Conv2d(16, 32, 4, 4), nn.GELU()),
            *(nn.Flatten(), nn.Linear(32 * (SIDE // 16) ** 2, HIDDEN)),
        )
        self.past = nn.Linear(FRAMES * HIDDEN, HIDDEN)
        self.state = nn.Linear(STATE_WIDTH, HIDDEN)
        self.blocks = nn.TransformerEncoderLayer(HIDDEN, 4, 256, dropout=0.0, batch_first=True)
        self.head = nn.Linear(HIDDEN, SIZE * ACTION_WIDTH)

    def forward(self, video, state):
        """[B, 2C + 1, H, W, 3] and [B, C, 64] give [B, 24C, 64]."""
        seen = self.eyes(video.flatten(0, 1).permute(0, 3, 1, 2) / 255 - 0.5)
        seen = seen.unflatten(0, video.shape[:2])
        # The two frames up to each chunk's start; the first chunk has only its own.
        recent = nn.functional.pad(seen, (0, 0, FRAMES - 1, 0))[:, : FRAMES * CHUNKS]
        tokens = self.past(recent.reshape(len(video), CHUNKS, -1)) + self.state(state)
        causal = nn.Transformer.generate_square_subsequent_mask(CHUNKS, video.device)
        return self.head(self.blocks(tokens, causal)).reshape(len(video), -1, ACTION_WIDTH)


def readable_camera(dataset):
    """The first camera whose files are there."""
    for name, field in dataset.schema.items():
        try:
            if field.is_frame and us.Windows(dataset, {name: 0}).at([0], [0]):
                return name
        except us.DataError as error:
            print(f"passing over {name}: {error}")
    raise SystemExit("this dataset has no camera that can be read")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="a LeRobot dataset with a camera")
    parser.add_argument("--camera", help="by default, the first that can be read")
    parser.add_argument("--updates", type=int, default=600)
    parser.add_argument("--partial", action="store_true", help="use a partial download")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    dataset = us.open(args.path, partial=args.partial, resize=(SIDE, SIDE))
    camera = args.camera or readable_camera(dataset)
    source = dataset.select(fields=["observation.state", "action", "task", camera])
    source = source.rename({"observation.state": "state", camera: "video"})
    is_like_state = source.schema["action"].shape == source.schema["state"].shape
    chunks = us.Chunks(
        source,
        {"state": [0], "action": range(SIZE), "video": range(0, SIZE, STRIDE)},
        size=SIZE,
        max_chunks=CHUNKS,
        closing="video",
        within="task",
        relative={"action": "state"} if is_like_state else None,
        seed=args.seed,
    )
    normalizer = us.Normalizer(us.stats(chunks, ["state", "action"]))
    widths = {"state": STATE_WIDTH, "action": ACTION_WIDTH}
    widen = us.Concatenate(source.schema, {name: name for name in widths}, width=widths)
    loader = Loader(chunks.map(normalizer, widen), 4, device=args.device, memory=500_000_000)

    policy = Policy().to(args.device)
    optimizer = torch.optim.AdamW(policy.parameters(), 1e-3)
    losses, counts, uneven = [], set(), 0
    while len(losses) < args.updates:
        for batch in loader:
            error = (policy(batch["video"], batch["state"]) - batch["action"]) ** 2
            loss = us.masked_mean(error, batch["mask"]["action"], over="samples")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            held = set(batch["mask"]["state"][..., 0].sum(1).tolist())
            counts, uneven = counts | held, uneven + (len(held) > 1)
            if len(losses) % 50 == 0:
                print(f"update {len(losses)}: loss {sum(losses[-50:]) / 50:.4f}")
            if len(losses) == args.updates:
                break
    print(f"samples held {sorted(counts)} chunks; {uneven} batches mixed different counts")


if __name__ == "__main__":
    main()
