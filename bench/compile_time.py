#!/usr/bin/env python3
"""How the tools scale: long programs, a large constant, the cache, and ropt-opt beside mlir-opt."""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from large_programs import GROWING, large_constant, layers

ROPT = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[1] / "target/release/ropt"))
MLIR_OPT = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin/mlir-opt"
LARGE: dict[str, tuple[Callable[[int], str], int]] = {
    "1,000 instructions": (layers, 1000),
    "10,000 instructions": (layers, 10000),
    "100 MB constant": (large_constant, 5000),
}


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.processor_seconds:.2f} s of processor time), {self.megabytes:.0f} MB"


def measure(*command: str | Path, cache: str = "") -> Cost:
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, env=os.environ | {"ROPT_CACHE_DIR": cache}).pid, 0)
    assert status == 0, command
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compile_costs(ropt: Path, source: Path, times: int = 1) -> list[Cost]:
    """The costs of compiling several times in a row, with a cache that starts empty."""
    with tempfile.TemporaryDirectory() as cache:
        return [measure(ropt, "compile", source, "--emit=so", "-o", f"{cache}/out", cache=cache) for _ in range(times)]


def write(path: Path, make: Callable[[int], str], size: int) -> Path:
    # In a child, so that this process stays small: a child's peak starts from its parent's.
    if os.fork() == 0:
        path.write_text(make(size))
        os._exit(0)
    os.wait()
    return path


def arithmetic(functions: int, length: int) -> str:
    ops = ("addi", "muli", "xori", "subi")
    body = "".join(f"  %v{n + 2} = arith.{ops[n % 4]} %v{n + 1}, %v{n // 2} : i32\n" for n in range(length))
    return "".join(
        f"func.func @f{number}(%v0: i32, %v1: i32) -> i32 {{\n{body}  return %v{length + 1} : i32\n}}\n"
        for number in range(functions)
    )


def beside_mlir_opt(scratch: Path) -> None:
    source = scratch / "in.mlir"
    source.write_text(arithmetic(100, 1000))
    flags: list[str | Path] = [source, "--pass-pipeline=builtin.module(func.func(cse,canonicalize))", "-o", os.devnull]
    tools = (ROPT.with_name("ropt-opt"), MLIR_OPT)
    ours, theirs = map(min, zip(*([measure(tool, *flags).seconds for tool in tools] for _ in range(7)), strict=True))
    print(f"100,000 ops: ropt-opt {ours:.2f} s, mlir-opt {theirs:.2f} s, ratio {ours / theirs:.2f}")


def large(scratch: Path, baseline: Path | None, rounds: int) -> None:
    tools = [ROPT, baseline] if baseline else [ROPT]
    for name, (make, size) in LARGE.items():
        source = write(scratch / "in.hlo", make, size)
        costs = [[compile_costs(tool, source)[0] for tool in tools] for _ in range(rounds)]
        ours, *others = map(min, zip(*costs, strict=True))
        print(f"{name}: {ours}", *(f"; baseline {it}; {it.seconds / ours.seconds:.2f} times as fast" for it in others))


def growth(scratch: Path, rounds: int) -> None:
    for make, size in GROWING:
        sources = [write(scratch / f"{count}.hlo", make, count) for count in (size // 10, size)]
        costs = [[compile_costs(ROPT, source)[0].seconds for source in sources] for _ in range(rounds)]
        small, big = map(min, zip(*costs, strict=True))
        print(f"{make.__name__}: {small:.2f} s for {size // 10}, {big:.2f} s for {size}, ratio {big / small:.1f}")


def warm(source: Path, rounds: int) -> None:
    cold, again = map(min, zip(*(compile_costs(ROPT, source, 2) for _ in range(max(rounds, 3))), strict=True))
    print(f"{source.name}: cold {cold}; warm {again}; ratio {again.seconds / cold.seconds:.2f}")


def main() -> None:
    parts = ["opt", "large", "growth"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts, help="what to measure")
    parser.add_argument("--baseline", type=Path, help="another build of ropt, to compare with on the large programs")
    parser.add_argument(
        "--warm", type=Path, nargs="*", default=[], help="programs to compile with a cold and a warm cache"
    )
    parser.add_argument("--rounds", type=int, default=1, help="each figure is the best of this many")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "opt" in args.parts:
            beside_mlir_opt(Path(scratch))
        if "large" in args.parts:
            large(Path(scratch), args.baseline, args.rounds)
        if "growth" in args.parts:
            growth(Path(scratch), args.rounds)
    for source in args.warm:
        warm(source, args.rounds)


if __name__ == "__main__":
    main()
