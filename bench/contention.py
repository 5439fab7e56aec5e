#!/usr/bin/env python3
"""Times kernels on all cores beside one busy process, and on one thread of the idle machine.

Threads should never cost much more than they gain, so the ratio of the two should stay near 1 or below. A mean is taken
and not a median, since a call that waits for a descheduled thread is rare and long.
"""

import argparse
import contextlib
import subprocess
import sys
import timeit
from collections.abc import Iterator

import engines
import jax
import workloads
from case import leaves

SECONDS, ROUNDS = 0.5, 3


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def mean_seconds(call: engines.Call) -> float:
    calls = max(5, int(SECONDS / min(timeit.repeat(call, number=1, repeat=3))))
    return timeit.timeit(call, number=calls) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the kernels to run (default: all)")
    print("| µs | one thread, idle | all cores, idle | all cores, busy | ratio |\n| --- |" + " ---: |" * 4)
    for name in parser.parse_args().names or workloads.CPU:
        case = workloads.CPU[name]
        arguments = case.arguments()
        likes = leaves(jax.jit(case.function)(*arguments))
        serial = engines.ropt_library(case.hlo(), arguments, likes, "--threads=1", *case.flags)
        threaded = engines.ropt(case, arguments, likes)
        rounds = []
        for _ in range(ROUNDS):
            idle = [mean_seconds(serial), mean_seconds(threaded)]
            with busy_process():
                rounds.append([*idle, mean_seconds(threaded)])
        best = [min(column) for column in zip(*rounds, strict=True)]
        print(f"| {name} | {' | '.join(f'{each * 1e6:,.1f}' for each in best)} | {best[2] / best[0]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
