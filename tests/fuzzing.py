"""Changes files at random and mends their checksums, so that the parsers behind those are reached.

Usage: fuzzing.py KIND FOLDER CASES. Anything but an error of ours, or a slow case, ends the run.
"""

import base64
import faulthandler
import json
import os
import random
import resource
import sys
from collections import Counter
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import numpy as np
import writers
from test_checkpoints import Player, built, drawn

import unspool as us
from unspool.disk import manifest

MEMORY, SECONDS = 8 * 10**9, 60  # of address space in all, and for a case, which may compile
ODD = [
    None,
    -1,
    0,
    1,
    2,
    7,
    2**31,
    2**40,
    10**30,
    0.5,
    "",
    "x",
    "../x",
    "|O",
    [],
    {},
    [0],
    [None],
    True,
]
rng = random.Random(0)


def mutated(node):
    if (
        isinstance(node, dict)
        and node.get("inline")
        and node["width"] % 8 == 0
        and rng.random() < 0.8
    ):
        table = np.frombuffer(base64.b64decode(node["inline"]), np.int64).copy()
        table[rng.randrange(len(table))] += rng.choice([-1, 1, 2, -30, 2**24, 2**40, -(2**62)])
        return node | {"inline": base64.b64encode(table).decode()}
    if not (isinstance(node, dict | list) and node and rng.random() < 0.95):
        return (
            node + rng.choice([-1, 1])
            if type(node) is int and rng.random() < 0.5
            else rng.choice(ODD)
        )
    key, node = rng.choice(list(node) if isinstance(node, dict) else range(len(node))), node.copy()
    if rng.random() < 0.05:
        del node[key]
    else:
        node[key] = mutated(node[key])
    return node


def play(store, steps):
    player = Player(store, 2)
    for t in range(steps):
        player.step(t % 11)
    return player


def read_dataset(path):
    dataset = us.open(path)
    for number in range(len(dataset.lengths)):
        dataset.episode(number), dataset.final(number)
    us.Windows(dataset, [-1, 1]).sample(4)


def checkpoint(path):
    player = play((objects := built(30))["store"], 40)
    drawn(objects)
    us.save(path, **objects)
    player.writer.close()
    body = manifest.read(path).body
    while True:
        changed = (
            mutated(body) if rng.random() < 0.3 else body | {"stores": [mutated(body["stores"][0])]}
        )
        (path / manifest.NAME).write_bytes(
            manifest.encoded(manifest.Manifest("checkpoint", changed))
        )

        def use():
            us.restore(path, **(objects := built(30)))
            for _ in range(3):
                drawn(objects), play(objects["store"], 7)

        yield use if rng.random() < 0.7 else lambda: read_dataset(path)


def recording(path):
    with us.Recorder(path, ragged="items", flush_every=3) as recorder:
        play(recorder, 9)
    *_, (_, part) = manifest.parts(path, manifest.read(path).body)
    while True:
        data = json.dumps(mutated(part)).encode()
        (file := path / f"unspool-{manifest.checksum([data])}.json").write_bytes(data)
        (path / manifest.NAME).write_bytes(
            manifest.encoded(manifest.Manifest("recording", {"last": file.name}))
        )
        yield lambda: read_dataset(path)
        file.unlink()


def tfrecord(path):
    (shard,) = writers.rlds(path, writers.episodes_of([3], camera=False)).glob("toy-*")
    payload = shard.read_bytes()[12:-4]
    while True:
        changed = bytearray(payload)
        for _ in range(rng.choice([1, 1, 3])):
            at = rng.randrange(len(changed))
            changed[at : at + rng.choice([1, 1, 1, 0, 9])] = rng.choice(
                [rng.randbytes(1), b"\xff" * 9, b"", b"\0"]
            )
        shard.unlink()
        shard.write_bytes(writers.record(bytes(changed)))
        yield lambda: read_dataset(path)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    sys.unraisablehook = lambda error: (
        print(error, file=sys.stderr),
        os._exit(1),
    )  # a bounds check
    outcomes, cases = Counter(), globals()[sys.argv[1]](Path(sys.argv[2]))
    for _, use in zip(range(int(sys.argv[3])), cases, strict=False):
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            use()
            outcomes["read"] += 1
        except us.UnspoolError as error:
            outcomes[type(error).__name__] += 1
    print(json.dumps(outcomes))
