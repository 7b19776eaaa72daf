"""Time a new process from `import unspool` to its first batch, with and without compiled kernels.

Numba imports SciPy wherever that is installed, so both cases are timed.
"""

import os
import subprocess
import sys
import tempfile

from tables import table

PROGRAM = """
import sys, time
{prelude}
start = time.perf_counter()
import numpy as np
import unspool as us
obs, action, reward = np.ones((1001, 17), "f4"), np.ones((1000, 6), "f4"), np.ones(1000)
buffer = us.Buffer(10_000)
{write}
us.Transitions(buffer).sample(256)
print(time.perf_counter() - start)
"""
WRITES = {
    "add_episode": 'buffer.add_episode(dict(obs=obs, action=action, reward=reward), end="cut")',
    "writer": "writer = buffer.writer()\n"
    "for t in range(1000): writer.add(obs[t], action[t], reward[t], obs[t + 1], False, False)",
}
PRELUDES = {"without SciPy": 'sys.modules["scipy"] = None', "with SciPy": ""}


def seconds(program, cache):
    # An installed package has its bytecode, so let a checkout keep that too.
    env = {**os.environ, "NUMBA_CACHE_DIR": cache, "PYTHONDONTWRITEBYTECODE": ""}
    return float(subprocess.check_output([sys.executable, "-c", program], env=env))


def rows():
    for write in WRITES:
        for prelude in PRELUDES:
            program = PROGRAM.format(prelude=PRELUDES[prelude], write=WRITES[write])
            cold, warm = [], []
            for _ in range(3):
                with tempfile.TemporaryDirectory() as cache:
                    cold.append(seconds(program, cache))
                    warm += [seconds(program, cache) for _ in range(2)]
            yield f"{write}, {prelude}", min(cold), min(warm)


def main():
    table(["Filled by", "First time, s (target: 5)", "Compiled, s (target: 1)"], rows())


if __name__ == "__main__":
    main()
