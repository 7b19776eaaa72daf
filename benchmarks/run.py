"""Time unspool beside its peers, and print how many times faster it is than the best of them.

Each library lives in its own process, and they take turns in short rounds. A figure is the best
round's mean, in microseconds per operation. Peers that use torch get rounds on one thread and on
all of them; JAX may always use every core. All the atari buffers together need about 16 GB.
"""

import argparse
from pathlib import Path

from tables import ratio, table
from timing import Peer
from workloads import ATARI_CAPACITY, SIZES

TARGETS = {
    "add": (2, 2),
    "uniform": (5, 2.5),
    "nstep": (4, 2),
    "per": (5,),
    "atari": (1.5, 2),
    "her": (3,),
    "train": (3, 3),
    "train_per": (3, 3),
    "gae": (4,) * 5 + (3,) * 5,
    "rec": (6,) * 4,
    "seq": (2,),
    "muzero": (2,),
    "collate": (6,),
    "ppo": (3,) * 3,
    "tick": (None, None),  # no peer has it
}
TITLES = {
    "add": "add, {} env",
    "uniform": "uniform, {}",
    "nstep": "3-step, {}",
    "per": "prioritized, {}, with the update",
    "atari": "Atari stacks, {}",
    "her": "hindsight, {}",
    "train": "add {} env, draw 256",
    "train_per": "the same by priority, {} env",
    "gae": "advantages, {}",
    "rec": "recurrent epoch, {} env",
    "seq": "{} windows of 80",
    "muzero": "{} MuZero unrolls",
    "collate": "collate, {}",
    "ppo": "PPO cycle, {}",
    "tick": "tick of {} agents",
}
USUAL_WIDTH, OWN_WIDTH = 17, ("atari", "gae", "rec", "seq", "muzero", "collate")
PEERS = sorted(path.stem.removeprefix("peer_") for path in Path(__file__).parent.glob("peer_*.py"))


def time_workload(workload, peers, rounds):
    """A row for each peer, variant and size."""
    rows = []
    for peer in peers:
        for case, (variant, size, grown) in enumerate(peer.call("prepare", workload)):
            label = f"{peer.name} {variant}".strip()
            rows.append({"peer": peer, "case": case, "label": label, "size": size, "bytes": grown})
    for turn in range(rounds):
        for row in rows:
            us = row["peer"].call("measure", row["case"], turn % 2 == 1)
            row["us"] = min(us, row.get("us", us))
    for peer in peers:
        peer.call("release")
    return rows


def results(workloads, peers, args, sizes):
    """For each case of ours: its title, microseconds, the peers' rows and the target.

    `sizes` gets the bytes that an Atari step takes.
    """
    for workload in workloads:
        rows = time_workload(workload, peers, args.rounds)
        if workload == "atari":
            sizes |= {row["label"]: round(row["bytes"] / ATARI_CAPACITY) for row in rows}
        for size, target in zip(SIZES[workload], TARGETS[workload], strict=True):
            timed = [row for row in rows if row["size"] == size]
            others = sorted((x for x in timed if x["peer"] is not peers[0]), key=lambda x: x["us"])
            for row in (row for row in timed if row["peer"] is peers[0]):
                title = TITLES[workload].format(size) + row["label"][7:].replace(" ", ", ")
                yield title.replace("_", " "), row["us"], others, target


def lines(found, everyone):
    for title, ours, others, target in found:
        for peer in others if everyone else others[:1]:
            yield title, ours, peer["label"], peer["us"], ratio(peer["us"] / ours, target), target
        if not others:
            yield title, ours, "", "", "", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of: {' '.join(SIZES)}")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--widths", nargs="+", type=int, default=[USUAL_WIDTH], help="of obs")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--everyone", action="store_true", help="list the slower peers too")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(SIZES):
        parser.error(f"unknown workloads: {' '.join(sorted(unknown))}")

    by_width, sizes = {}, {}
    for width in args.widths:
        peers = [Peer(name, width) for name in dict.fromkeys(["unspool", *args.peers])]
        chosen = [x for x in args.workloads or SIZES if x not in OWN_WIDTH or width == USUAL_WIDTH]
        found = results(chosen, peers, args, sizes)
        if args.widths == [USUAL_WIDTH]:
            versions = {name: version for peer in peers for name, version in peer.versions.items()}
            table(["Package", "Version"], sorted(versions.items()))
            header = ["Workload", "unspool, µs", "Fastest peer", "Peer, µs", "Ratio", "Target"]
            table(header, lines(found, args.everyone))
        for title, *_, times, target in lines(found, False):
            by_width.setdefault((title, target), []).append(times)
        for peer in peers:
            peer.close()
    if sizes:
        table(["Library", "Bytes per Atari step"], sorted(sizes.items(), key=lambda item: item[1]))
    if by_width:
        rows = ([title, *ratios, target] for (title, target), ratios in by_width.items())
        table(["Ratio by observation floats", *args.widths, "Target"], rows)


if __name__ == "__main__":
    main()
