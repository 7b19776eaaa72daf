"""Timing one peer in a process of its own."""

import ctypes
import gc
import importlib
import json
import os
import subprocess
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path

ROUND_SECONDS = 0.04


def time_round(operation):
    """The mean microseconds per call over one short round."""
    calls, chunk, start = 0, 1, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < ROUND_SECONDS:
        for _ in range(chunk):
            batch = operation()  # noqa: F841 - held over the next call, as in a training loop
        calls += chunk
        chunk = max(1, calls // 4)
    return elapsed / calls * 1e6


def resident_bytes():
    """Resident memory once free heap is handed back; 0 where glibc is missing."""
    gc.collect()
    try:
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0


class Worker:
    """The side of a peer that runs in the child process."""

    def load(self, name):
        self.module = importlib.import_module(f"peer_{name}")
        getattr(self.module, "warm_up", lambda: None)()
        return {package: metadata.version(package) for package in self.module.PACKAGES}

    def prepare(self, workload):
        """Set up every variant; return (variant, size, resident bytes) for each case."""
        from workloads import SIZES

        self.cases, described = [], []
        for name, build in list(vars(self.module).items()):
            base, _, variant = name.partition("__")
            if base != workload:
                continue
            before = resident_bytes()
            operations = build(SIZES[workload])
            grown = resident_bytes() - before
            for size, operation in operations.items():
                operation()  # compiles, and fills any cache of the peer's
                self.cases.append(operation)
                described.append((variant, size, grown))
        return described

    def measure(self, case, all_threads):
        if "torch" in sys.modules:
            sys.modules["torch"].set_num_threads(os.cpu_count() if all_threads else 1)
        return time_round(self.cases[case])

    def release(self):
        self.cases = []
        resident_bytes()


class Peer:
    """The parent's handle on a worker."""

    def __init__(self, name, width):
        self.name = name
        self.process = subprocess.Popen(
            [sys.executable, "-W", "ignore", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "BENCH_WIDTH": str(width)},
        )
        self.versions = self.call("load", name)

    def call(self, *request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline() or '{"error": "the worker died"}')
        if "error" in reply:
            raise RuntimeError(f"{self.name} failed in {request}:\n{reply['error']}")
        return reply["value"]

    def close(self):
        self.process.communicate()


def serve():
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a peer prints must stay out of the replies
    worker = Worker()
    for line in sys.stdin:
        method, *args = json.loads(line)
        try:
            reply = {"value": getattr(worker, method)(*args)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve()
