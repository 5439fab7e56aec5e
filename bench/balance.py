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


def cycles_of_calls(name: str, folder: Path, threads: int) -> list[float]:
    path, model = file_of(name, folder), MODELS[name]
    sizes = (1, TOKENS)[: len(model.sizes[0])]
    open_model = ropt.load(path)
    shapes = [model.feed(*sizes)[str(it.name)].shape for it in open_model.inputs]
    pairs = (
        pair for it, shape in zip(open_model.inputs, shapes, strict=True) for pair in zip(it.shape, shape, strict=True)
    )
    typical = {symbol: f"1..65536~{size}" for symbol, size in pairs if isinstance(symbol, str)}
    report = ropt.load(path, threads=threads, sizes=typical).explain() or {}
    cycles = {kernel["number"]: kernel["cycles"] or 0 for kernel in report["kernels"]}
    return [cycles[call["kernel"]] for call in report["calls"] if not call["binds_weights"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MODELS), help="the models")
    parser.add_argument("--folder", type=Path, default=Path("target/onnx"), help="where the models are kept")
    args = parser.parse_args()
    print("| model |", *(f"kernels on {threads} threads | speed-up |" for threads in THREADS))
    print("| --- |" + " ---: |" * 2 * len(THREADS))
    for name in args.names:
        alone, *shared = (cycles_of_calls(name, args.folder, threads) for threads in (1, *THREADS))
        print(f"| {name} |", *(f"{len(calls)} | {sum(alone) / sum(calls):.1f} |" for calls in shared), flush=True)


if __name__ == "__main__":
    main()
