#!/usr/bin/env python3
"""Times the models of examples/models beside XLA, and measures the memory that each takes.

Memory is the peak of a fresh process above what its libraries take: the weights, the logits and all that the calls
allocate, and for XLA also its compiler.
"""

import argparse
import importlib
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import engines
import jax
import numpy as np
from case import Case, on_cache_line

EXAMPLES = Path(__file__).resolve().parents[1] / "examples/models"
MODELS = ("resnet18", "distilgpt2")
SECONDS = 2.0


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def contend(contender: str, name: str, folder: Path) -> None:
    """In a child: runs the model that has been exported to `folder`."""
    sys.path.append(str(EXAMPLES))
    example = importlib.import_module(name)
    keys, logits = sorted(example.load_weights()), np.load(folder / "logits.npy", mmap_mode="r")
    jax.devices()
    before = megabytes("VmRSS")
    inputs = [on_cache_line(array) for array in np.load(folder / "weights.npz").values()]
    inputs.append(on_cache_line(np.load(folder / "input.npy")))
    # Loading makes copies, which are gone again. This resets the peak.
    Path("/proc/self/clear_refs").write_text("5")

    def model(*arrays: jax.Array) -> jax.Array:
        return getattr(example, name)(dict(zip(keys, arrays[:-1], strict=True)), arrays[-1])

    start = time.perf_counter()
    if contender == "xla":
        call = engines.xla(Case(model, []), inputs, [logits])
    else:
        call = engines.ropt_library((folder / "model.hlo").read_text(), inputs, [logits])
    compile_seconds = time.perf_counter() - start
    print(json.dumps([engines.typical_seconds(call, SECONDS) * 1e3, compile_seconds, megabytes("VmHWM") - before]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--contend", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contend:
        return contend(args.contend[0], args.contend[1], Path(args.contend[2]))
    engines.confine(args.threads)
    print("| model | ms: xla | ropt | speed | s to compile: xla | ropt | MB: xla | ropt |")
    print("| --- |" + " ---: |" * 7, flush=True)
    for name in MODELS:
        with tempfile.TemporaryDirectory() as folder:
            export: list[str | Path] = [sys.executable, EXAMPLES / f"{name}.py", folder, "--ropt", engines.ROPT]
            subprocess.run(export, check=True, stdout=sys.stderr)
            children = [[sys.executable, __file__, "--contend", each, name, folder] for each in ("xla", "ropt")]
            rounds = [[json.loads(subprocess.check_output(child)) for child in children] for _ in range(args.rounds)]
        (xla, ropt), seconds, memory = np.min(rounds, axis=0).T
        cells = [f"{xla:.1f}", f"{ropt:.1f}", f"{xla / ropt:.2f}", *(f"{each:.1f}" for each in seconds)]
        print(f"| {' | '.join([name, *cells, *(f'{each:.0f}' for each in memory)])} |", flush=True)


if __name__ == "__main__":
    main()
