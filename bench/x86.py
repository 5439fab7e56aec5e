#!/usr/bin/env python3
"""Times ropt's x86 code and that of its peers. "speed" is the best peer's time divided by ropt's."""

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import chart
import engines
import jax
import numpy as np
import workloads
from case import Case, assert_agree, leaves
from programs import BYTES, FLOATS
from shapes import sweep

# A case that is slower than this, beside the best peer, is a cliff.
CLIFF = 0.8

SUITES = {"kernels": workloads.CPU, "programs": FLOATS | BYTES}


class Seconds(NamedTuple):
    call: float
    compile: float


# By the name of the case.
Figures = dict[str, Seconds]


def chosen_cases(args: argparse.Namespace) -> dict[str, Case]:
    cases = sweep(args.sweep, args.seed) if args.sweep else SUITES[args.suite]
    return {name: case for name, case in cases.items() if name.startswith(tuple(args.names) or "")}


def time_case(engine: engines.Engine, case: Case, seconds: float) -> Seconds:
    arguments = case.arguments()
    expected = leaves(jax.jit(case.function)(*arguments))
    jax.clear_caches()
    start = time.perf_counter()
    call = engine(case, arguments, expected)
    compile_seconds = time.perf_counter() - start
    assert_agree(leaves(call()), expected, 2e-4)
    return Seconds(engines.typical_seconds(call, seconds), compile_seconds)


def time_engine(name: str, args: argparse.Namespace) -> Figures:
    """The times of each case that the engine gets right."""
    tool = args.baseline if name == "baseline" else engines.ROPT
    engine, times = engines.PEERS.get(name, partial(engines.ropt, target=args.target, tool=tool)), {}
    for title, case in chosen_cases(args).items():
        try:
            if case.blas or name != "openblas":
                times[title] = time_case(engine, case, args.seconds)
        except Exception as error:
            print(f"{name} fails on {title}: {str(error)[:160]!r}", file=sys.stderr)
    return times


def take_turns(args: argparse.Namespace) -> dict[str, Figures]:
    """Each engine's best times. A turn has a new process, since idle thread pools spin and would slow the next."""
    best: dict[str, Figures] = {name: {} for name in (*args.peers, "ropt")}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in [*best] * args.rounds:
            for title, seconds in pool.submit(time_engine, name, args).result().items():
                best[name][title] = Seconds(*map(min, seconds, best[name].get(title, seconds)))
    return best


def summarise(title: str, speeds: list[float]) -> None:
    print(
        f"{title}: {len(speeds)} cases, geometric mean {geometric_mean(speeds):.2f}, median {median(speeds):.2f},"
        f" worst {min(speeds):.2f}, {sum(speed >= CLIFF for speed in speeds)} at {CLIFF} or more"
    )


def report(times: dict[str, Figures], args: argparse.Namespace) -> None:
    print(f"| µs | {' | '.join(times)} | speed |\n| --- |" + " ---: |" * (len(times) + 1))
    speeds, cases = {}, chosen_cases(args)
    for title, ours in times["ropt"].items():
        speed = (
            min((times[peer][title].call for peer in args.peers if title in times[peer]), default=np.inf) / ours.call
        )
        cells = (f"{column[title].call * 1e6:,.1f}" if title in column else "" for column in times.values())
        print(f"| {title} | {' | '.join(cells)} | {speed:.2f} |")
        if not cases[title].flags:
            speeds[title] = speed
    print()
    for peer in {"xla", "baseline"} & times.keys():
        ratios = [ours.compile / times[peer][title].compile for title, ours in times["ropt"].items()]
        print(f"ropt takes {geometric_mean(ratios):.2f} times as long as {peer} to compile")
    for kind in ("matmul", "conv", "reduce") if args.sweep else ():
        if group := [speed for title, speed in speeds.items() if title.startswith(kind)]:
            summarise(kind, group)
    if speeds:
        summarise("all", list(speeds.values()))
    if args.chart:
        args.chart.write_text(chart.bars("ropt's speed beside the best of XLA, IREE and OpenBLAS", speeds))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("names", nargs="*", help="run only the cases whose names start so")
    options.add_argument("--suite", choices=SUITES, default="kernels")
    options.add_argument("--sweep", type=int, metavar="N", help="N random shapes of each kind, and no suite")
    options.add_argument("--baseline", type=Path, metavar="ROPT", help="another build of ropt, as the only peer")
    options.add_argument("--seed", type=int, default=0, help="of the sweep")
    options.add_argument("--target", default="x86")
    options.add_argument("--peers", type=lambda text: text.split(","), default=list(engines.PEERS))
    options.add_argument("--threads", type=int, help="default: all cores")
    options.add_argument("--rounds", type=int, default=2, help="how many turns each engine gets")
    options.add_argument("--seconds", type=float, default=0.4, help="how long a turn times each case")
    options.add_argument("--chart", type=Path, metavar="SVG", help="also draw the speeds")
    args = options.parse_args()
    if not (cases := chosen_cases(args)):
        options.error("no case has such a name")
    args.peers = ["baseline"] if args.baseline else args.peers
    engines.confine(args.threads)
    times = take_turns(args)
    report(times, args)
    sys.exit(times["ropt"].keys() != cases.keys())


if __name__ == "__main__":
    main()
