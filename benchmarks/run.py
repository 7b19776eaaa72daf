"""Time unspool beside its peers, and print how many times faster it is than the best of them.

Each library lives in its own process, and they take turns in short rounds. A figure is the best
round's mean, in microseconds per operation. Peers that use torch get rounds on one thread and on
all of them; JAX may always use every core. All the atari buffers together need about 16 GB.
"""

import argparse
from pathlib import Path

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


def show(workload, rows, everyone):
    for size, target in zip(SIZES[workload], TARGETS[workload], strict=True):
        timed = sorted((row for row in rows if row["size"] == size), key=lambda row: row["us"])
        ours = next(row for row in timed if row["label"] == "unspool")
        others = [row for row in timed if row["peer"] is not ours["peer"]]
        line = f"{f'{workload} {size}':14}{ours['us']:10.2f}"
        if others:
            ratio = others[0]["us"] / ours["us"]
            line += f"{others[0]['us']:10.2f}  {others[0]['label']:20}{ratio:6.1f}x{target:7}x"
            line += "" if ratio >= target else "  missed"
        print(line, flush=True)
        for row in timed:
            if row["peer"] is ours["peer"] and row is not ours:
                ratio = f"{others[0]['us'] / row['us']:38.1f}x" if others else ""
                print(f"{row['label'].replace('unspool', ' '):14}{row['us']:10.2f}{ratio}")
        for row in others[1:] if everyone else ():
            print(f"{'':24}{row['us']:10.2f}  {row['label']}")
    if workload == "tick":
        few, many = (row["us"] for row in rows)
        print(f"  the larger costs {many / few:.0f} times the smaller (target: under 100)")
    if workload == "atari":
        sizes = sorted({(round(row["bytes"] / ATARI_CAPACITY), row["label"]) for row in rows})
        print("  bytes per step:", ", ".join(f"{label} {size:,}" for size, label in sizes))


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

    for width in args.widths:
        peers = [Peer(name, width) for name in dict.fromkeys(["unspool", *args.peers])]
        if width == args.widths[0]:
            versions = {name: version for peer in peers for name, version in peer.versions.items()}
            print(", ".join(f"{name} {version}" for name, version in versions.items()))
        print(f"\nobservations of {width} floats")
        print(f"{'workload':14}{'us':>10}{'peer, us':>10}  {'fastest peer':20}  ratio  target")
        for workload in args.workloads or SIZES:
            if workload not in OWN_WIDTH or width == USUAL_WIDTH:
                show(workload, time_workload(workload, peers, args.rounds), args.everyone)
        for peer in peers:
            peer.close()


if __name__ == "__main__":
    main()
