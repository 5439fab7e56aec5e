#!/usr/bin/env python3
"""Times ropt's x86 code beside XLA, IREE and OpenBLAS, and checks each result against XLA's.

Each contender runs in a process of its own, on the same cores. "speed" is the fastest peer's time over ropt's.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean, median

import chart
import contenders
import jax
import numpy as np
from shapes import sweep
from workloads import KERNELS, Workload

# A shape of the sweep that is slower than this, beside the fastest peer, is a cliff.
CLIFF = 0.8

# The figures of each contender, by the workload's name.
Results = dict[str, dict[str, dict[str, float]]]


def agrees(got: np.ndarray, want: np.ndarray) -> bool:
    if np.issubdtype(want.dtype, np.integer):
        return np.array_equal(got.view(want.dtype), want)
    # The inputs are about 0.1, so this floor only keeps a sum that cancels from demanding more digits than it has.
    return bool(np.abs(got - want).max() <= 2e-4 * max(np.abs(want).max(), 0.1))


def measure(workload: Workload, args: argparse.Namespace) -> dict[str, float]:
    inputs = [contenders.aligned(array) for array in workload.inputs(args.seed)]
    expected = [np.asarray(array) for array in jax.tree.leaves(jax.jit(workload.fn)(*inputs))]
    outputs = [contenders.aligned(np.full_like(array, 113)) for array in expected]
    jax.clear_caches()
    start = time.perf_counter()
    if args.contender == "ropt":
        call, results = contenders.ropt(workload.hlo(), [f"--target={args.target}", *workload.flags], inputs, outputs)
    elif args.contender == "openblas" and workload.numpy:
        call, results = contenders.openblas(workload.numpy, inputs, outputs)
    else:
        call, results = getattr(contenders, args.contender)(workload.fn, inputs)
    figures = {"compile": time.perf_counter() - start, "run": contenders.median_seconds(call, args.seconds)}
    if not all(agrees(np.asarray(got), want) for got, want in zip(results(), expected, strict=True)):
        raise ValueError("wrong result")
    return figures


def contend(workloads: list[Workload], args: argparse.Namespace) -> None:
    """In a child: prints a line of JSON for each workload that the contender gets right."""
    for workload in workloads:
        try:
            if args.contender != "openblas" or workload.numpy:
                print(json.dumps([workload.name, measure(workload, args)]), flush=True)
        except Exception as error:
            print(f"{args.contender} fails on {workload.name}: {str(error)[:100]!r}", file=sys.stderr)


def collect(workloads: list[Workload], args: argparse.Namespace) -> Results:
    """The best round of each contender."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    # These would keep OpenBLAS from choosing its best kernels.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    results: Results = {workload.name: {} for workload in workloads}
    for contender in [*args.peers, "ropt"] * args.rounds:
        child = [sys.executable, *sys.argv, f"--contender={contender}"]
        output = subprocess.run(child, env=environment | {"JAX_PLATFORMS": "cpu"}, stdout=subprocess.PIPE).stdout
        for name, figures in map(json.loads, output.splitlines()):
            best = results[name].get(contender, figures)
            results[name][contender] = {key: min(value, best[key]) for key, value in figures.items()}
    return results


def speed(row: dict[str, dict[str, float]]) -> float:
    return min(figures["run"] for name, figures in row.items() if name != "ropt") / row["ropt"]["run"]


def print_table(results: Results, names: list[str]) -> None:
    print(f"| µs | {' | '.join(names)} | speed | ms to compile: xla | ropt |\n| --- |{' ---: |' * (len(names) + 3)}")
    for workload, row in results.items():
        times = [f"{row[name]['run'] * 1e6:,.1f}" if name in row else "" for name in names]
        compiles = [f"{row[name]['compile'] * 1e3:.0f}" if name in row else "" for name in ("xla", "ropt")]
        print(f"| {' | '.join([workload, *times, f'{speed(row):.2f}', *compiles])} |")


def print_summary(title: str, results: Results) -> None:
    speeds = [speed(row) for row in results.values()]
    compiles = [row["xla"]["compile"] / row["ropt"]["compile"] for row in results.values() if "xla" in row]
    print(
        f"{title}: {len(speeds)} rows, geometric mean {geometric_mean(speeds):.2f}, median {median(speeds):.2f},"
        f" worst {min(speeds):.2f}, {sum(ratio >= CLIFF for ratio in speeds)} at {CLIFF} or more"
        + (f"; compiles {geometric_mean(compiles):.2f} times as fast as XLA" if compiles else "")
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the workloads whose names start so")
    parser.add_argument("--sweep", type=int, metavar="N", help="N random shapes of each kind, instead of the kernels")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--target", default="x86")
    parser.add_argument("--peers", type=lambda text: text.split(","), default="xla,iree,openblas")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.2, help="how long to time each workload in each round")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draw the speeds")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    args = parser.parse_args()
    every = sweep(args.sweep, args.seed) if args.sweep else KERNELS
    workloads = [workload for workload in every if workload.name.startswith(tuple(args.names) or "")]
    if not workloads:
        parser.error("no workload has such a name")
    if args.contender:
        contend(workloads, args)
        return 0

    everything = collect(workloads, args)
    results = {name: row for name, row in everything.items() if "ropt" in row and len(row) > 1}
    print_table(results, [*args.peers, "ropt"])
    print()
    counted = {each.name: results[each.name] for each in workloads if each.name in results and not each.flags}
    for kind in (("matmul",), ("conv",), ("sum", "max")) if args.sweep else ():
        if rows := {name: row for name, row in counted.items() if name.startswith(kind)}:
            print_summary(" and ".join(kind), rows)
    if counted:
        print_summary("all", counted)
    if args.chart:
        speeds = {name: speed(row) for name, row in counted.items()}
        args.chart.write_text(chart.bars("ropt's speed beside the fastest of XLA, IREE and OpenBLAS", speeds))
    return int(any("ropt" not in row for row in everything.values()))


if __name__ == "__main__":
    sys.exit(main())
