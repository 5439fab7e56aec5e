#!/usr/bin/env python3
"""How the tools scale: long programs, a large constant, and ropt-opt beside mlir-opt."""

import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

TOOLS = Path(os.environ.get("ROPT", Path(__file__).resolve().parents[1] / "target/release/ropt")).parent
MLIR_OPT = Path(os.environ.get("LLVM_PREFIX", "/usr/lib/llvm-22")) / "bin/mlir-opt"


def measure(*command: str | Path) -> tuple[float, float, float]:
    """Seconds on the clock and on all cores together, and peak megabytes."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    assert status == 0, command
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def layers(instructions: int) -> str:
    """Normalised layers of ten instructions. The widths vary, as they would not in a real model, so few repeat."""
    lines, width = ["x0 = f32[16,32] parameter(0)", "zero = f32[] constant(0)"], 32
    rng = random.Random(0)
    for n in range(instructions // 10):
        previous, width = width, rng.randrange(16, 400)
        shape = f"f32[16,{width}]"
        lines += [
            f"w{n} = f32[{previous},{width}] parameter({2 * n + 1})",
            f"b{n} = f32[{width}] parameter({2 * n + 2})",
            f"d{n} = {shape} dot(x{n}, w{n}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}",
            f"c{n} = {shape} broadcast(b{n}), dimensions={{1}}",
            f"s{n} = {shape} add(d{n}, c{n})",
            f"a{n} = {shape} abs(s{n})",
            f"r{n} = f32[16] reduce(a{n}, zero), dimensions={{1}}, to_apply=add",
            f"t{n} = {shape} broadcast(r{n}), dimensions={{0}}",
            f"q{n} = {shape} divide(s{n}, t{n})",
            f"x{n + 1} = {shape} tanh(q{n})",
        ]
    add = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }\n"
    return add + "ENTRY main {\n" + "\n".join(lines) + "\n}\n"


def large_constant(rows: int, columns: int) -> str:
    row = ", ".join(f"{(column * 37 % 1009) / 1009:.6f}" for column in range(columns - 1))
    elements = ", ".join(f"{{{n}, {row}}}" for n in range(rows))
    return f"""ENTRY main {{
      x = f32[8,{rows}] parameter(0)
      w = f32[{rows},{columns}] constant({{{elements}}})
      y = f32[8,{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}"""


def arithmetic(functions: int, length: int) -> str:
    ops = ("addi", "muli", "xori", "subi")
    body = "".join(f"  %v{n + 2} = arith.{ops[n % 4]} %v{n + 1}, %v{n // 2} : i32\n" for n in range(length))
    return "".join(
        f"func.func @f{number}(%v0: i32, %v1: i32) -> i32 {{\n{body}  return %v{length + 1} : i32\n}}\n"
        for number in range(functions)
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        hlo, mlir, output = Path(scratch, "in.hlo"), Path(scratch, "in.mlir"), Path(scratch, "out")
        mlir.write_text(arithmetic(100, 1000))
        flags: list[str | Path] = [mlir, "--pass-pipeline=builtin.module(func.func(cse,canonicalize))", "-o", output]
        rounds = [[measure(tool, *flags)[0] for tool in (TOOLS / "ropt-opt", MLIR_OPT)] for _ in range(7)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"100,000 ops: ropt-opt {ours:.2f} s, mlir-opt {theirs:.2f} s, ratio {ours / theirs:.2f}", flush=True)

        programs = {f"{count:,} instructions": (layers, (count,)) for count in (1000, 10000)}
        for name, (make, sizes) in {**programs, "100 MB constant": (large_constant, (5000, 5000))}.items():
            # In a child, so that this process stays small: a child's peak starts from its parent's.
            if os.fork() == 0:
                hlo.write_text(make(*sizes))  # type: ignore[operator]
                os._exit(0)
            os.wait()
            seconds, busy, megabytes = measure(TOOLS / "ropt", "compile", hlo, "--emit=so", "-o", output)
            print(f"{name}: {seconds:.1f} s ({busy:.1f} s of processor time), {megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
