#!/usr/bin/env python3
"""What the cost model expects of each ONNX model on many threads, at a batch of one. Nothing is run or timed.

The speed-up is the model's cycles on one thread over those on many. It needs ropt's wheel and requirements-onnx.txt.
"""

import argparse
from pathlib import Path

import ropt
from onnx_zoo import MODELS, file_of

THREADS = (16, 64)
TOKENS = 128


def typical_sizes(name: str, path: Path) -> dict[str, str]:
    model, inputs = MODELS[name], ropt.load(path).inputs
    feed = model.feed(*(1, TOKENS)[: len(model.sizes[0])])
    pairs = (pair for it in inputs for pair in zip(it.shape, feed[str(it.name)].shape, strict=True))
    return {symbol: f"1..65536~{size}" for symbol, size in pairs if isinstance(symbol, str)}


def cycles_of_steps(path: Path, sizes: dict[str, str], threads: int) -> list[float]:
    """A step ends at a barrier. Kernels that run together are charged as if they did not, which is on the safe side."""
    report = ropt.load(path, threads=threads, sizes=sizes).explain() or {}
    cycles, steps = {kernel["number"]: kernel["cycles"] or 0 for kernel in report["kernels"]}, list[float]()
    for call in (call for call in report["calls"] if not call["binds_weights"]):
        steps.append(cycles[call["kernel"]] + (steps.pop() if call["joins_previous"] else 0))
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="the models")
    parser.add_argument("--folder", type=Path, default=Path("target/onnx"), help="where the models are kept")
    args = parser.parse_args()
    print("| model |", *(f"steps on {threads} threads | speed-up |" for threads in THREADS))
    print("| --- |" + " ---: |" * 2 * len(THREADS))
    for name in args.names:
        path = file_of(name, args.folder)
        sizes = typical_sizes(name, path)
        alone, *shared = (cycles_of_steps(path, sizes, threads) for threads in (1, *THREADS))
        print(f"| {name} |", *(f"{len(steps)} | {sum(alone) / sum(steps):.1f} |" for steps in shared), flush=True)


if __name__ == "__main__":
    main()
