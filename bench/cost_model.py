#!/usr/bin/env python3
"""Fits the cost model's weights to timings of random shapes, and reports its regret on other random shapes.

The regret of a shape is the time of the model's choice over that of the fastest candidate that `ropt tune` measured.
The fit is printed, not applied: its place is passes/src/target/weights.rs.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
from engines import ROPT
from scipy.optimize import least_squares
from shapes import sweep

# These say what to optimise for, or where a cost jumps. Timings cannot be differentiated with respect to them.
NOT_FITTED = {"larger_machine_share", "usable_cache_share", "code_size_share_per_op", "code_size_cycles_per_op"}
# In natural logarithms: the model's usual error on one candidate, and how far a weight is expected to be off.
MODEL_ERROR = 0.15
PRIOR_WIDTH = 0.15
# A smaller change of a weight is not worth listing.
MIN_CHANGE = 0.03


class Kernel(NamedTuple):
    """A kernel's candidates. The first is the model's choice."""

    # For all uses of the kernel together.
    seconds: np.ndarray
    cycles: np.ndarray
    # A row for each candidate, with the cycles that each weight accounts for.
    cycles_by_weight: np.ndarray

    def predicted(self, log_factors: np.ndarray) -> np.ndarray:
        """The cycles with each weight scaled. The model is nearly linear in each, so its first-order expansion does."""
        return np.maximum(self.cycles + self.cycles_by_weight @ np.expm1(log_factors), 1.0)


# The kernels of each shape, by its name.
Shapes = dict[str, list[Kernel]]


def measure(name: str, hlo: Callable[[], str], args: argparse.Namespace) -> dict:
    """What `ropt tune --json` says of a shape. It is kept in the data folder, so that a run can be resumed."""
    saved = args.data / f"{name}.json"
    if not saved.exists():
        print(f"timing {name}", file=sys.stderr)
        limits = [f"--seconds={args.seconds}", f"--candidates={args.candidates}"]
        command = [str(ROPT), "tune", "-", "--json", "-o", os.devnull, *limits]
        saved.write_text(subprocess.check_output(command, input=hlo(), text=True))
    return json.loads(saved.read_text())


def load(each: int, seed: int, args: argparse.Namespace) -> tuple[Shapes, dict[str, float]]:
    """The measured shapes of a seed, and the weights that could be fitted, as they were during the measurements."""
    reports = {name: measure(name, case.hlo, args) for name, case in sweep(each, seed).items()}
    all_weights = [report["weights"] for report in reports.values()]
    if any(weights != all_weights[0] for weights in all_weights):
        sys.exit(f"{args.data} has timings from models with different weights; use a new folder")
    weights = {name: value for name, value in all_weights[0].items() if name not in NOT_FITTED}

    def kernel(found: dict) -> Kernel:
        candidates = found["candidates"]
        shares = [candidate["cycles_by_weight"] for candidate in candidates]
        # The part that stands for a larger machine was not measured.
        unmeasured = np.array([share.get("larger_machine_share", 0) for share in shares])
        return Kernel(
            np.array([candidate["seconds"] for candidate in candidates]) * found["uses"],
            np.array([candidate["cycles"] for candidate in candidates]) - unmeasured,
            np.array([[share.get(name, 0) for name in weights] for share in shares]),
        )

    return {name: [*map(kernel, report["kernels"])] for name, report in reports.items() if report["kernels"]}, weights


def errors(shapes: Shapes, log_factors: np.ndarray) -> np.ndarray:
    """The log of predicted over measured time. Only the ranking within a kernel matters, so its mean is removed."""
    logs = [np.log(kernel.predicted(log_factors) / kernel.seconds) for each in shapes.values() for kernel in each]
    return np.concatenate([log - log.mean() for log in logs])


def fit(shapes: Shapes, weights: dict[str, float]) -> np.ndarray:
    """The log of a factor for each weight, by ridge regression. The robust loss limits the pull of outliers."""

    def residuals(log_factors: np.ndarray) -> np.ndarray:
        scaled = errors(shapes, log_factors) / MODEL_ERROR
        return np.concatenate([scaled / (1 + scaled**2) ** 0.25, log_factors / PRIOR_WIDTH])

    most = [-np.log(value) + 1e-9 if name.endswith("_share") and value else np.inf for name, value in weights.items()]
    return least_squares(residuals, np.zeros(len(weights)), bounds=(-np.inf, most)).x


def regrets(shapes: Shapes, choose: Callable[[Kernel], int]) -> dict[str, float]:
    return {
        name: sum(kernel.seconds[choose(kernel)] for kernel in kernels) / sum(min(k.seconds) for k in kernels)
        for name, kernels in shapes.items()
    }


def print_regrets(title: str, values: list[float]) -> None:
    figures = (np.median(values), geometric_mean(values), np.percentile(values, 90), max(values))
    print(f"| {title} | {len(values)} | " + " | ".join(f"{figure:.2f}" for figure in figures) + " |")


def report(title: str, shapes: Shapes, log_factors: np.ndarray | None) -> None:
    kernels = [kernel for each in shapes.values() for kernel in each]
    counts, spreads = [len(k.seconds) for k in kernels], [max(k.seconds) / min(k.seconds) for k in kernels]
    print(f"{title}: {len(kernels)} kernels and {sum(counts)} schedules.")
    print(f"The slowest schedule of the median kernel takes {np.median(spreads):.2f} times as long as its fastest.\n")
    print("| regret | shapes | median | geometric mean | 90th percentile | worst |\n| --- |" + " ---: |" * 5)
    built_in = regrets(shapes, lambda _: 0)
    for kind in ("matmul", "conv", "reduce"):
        print_regrets(kind, [regret for name, regret in built_in.items() if name.startswith(kind)])
    print_regrets("all", list(built_in.values()))
    if log_factors is not None:
        # These choose among the measured candidates by cycles alone, whereas the compiler also weighs code size.
        for name, factors in ("present", np.zeros_like(log_factors)), ("fitted", log_factors):
            values = regrets(shapes, lambda kernel: int(kernel.predicted(factors).argmin()))  # noqa: B023
            print_regrets(f"fewest cycles, {name} weights", list(values.values()))
    print()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="a folder for the timings; those that it has are not repeated")
    options.add_argument(
        "--train", type=int, default=9, metavar="N", help="shapes of each kind to fit on; 0 for no fit"
    )
    options.add_argument("--test", type=int, default=10, metavar="N", help="other shapes of each kind, for the regret")
    options.add_argument("--seed", type=int, default=11, help="of the shapes to fit on; the next is that of the others")
    options.add_argument("--candidates", type=int, default=16, help="for each kernel, beside the model's choice")
    options.add_argument("--seconds", type=float, default=14, help="the most time for each shape")
    args = options.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)

    trained: Shapes = {}
    log_factors, weights = None, None
    if args.train > 0:
        trained, weights = load(args.train, args.seed, args)
        log_factors = fit(trained, weights)
        print("| weight | present | fitted |\n| --- | ---: | ---: |")
        for (name, value), log_factor in zip(weights.items(), log_factors, strict=True):
            if abs(log_factor) >= MIN_CHANGE:
                print(f"| `{name}` | {value:.3g} | {value * np.exp(log_factor):.3g} |")
        print()
        report("Shapes of the fit", trained, log_factors)
    if args.test > 0:
        shapes, tested_weights = load(args.test, args.seed + 1, args)
        if weights not in (None, tested_weights):
            sys.exit(f"{args.data} has timings from models with different weights; use a new folder")
        report("Other shapes", {name: kernels for name, kernels in shapes.items() if name not in trained}, log_factors)


if __name__ == "__main__":
    main()
