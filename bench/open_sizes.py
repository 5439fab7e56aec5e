#!/usr/bin/env python3
"""Kernels that are compiled once with open sizes, beside the same kernels compiled for each size."""

import argparse
import ctypes
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import workloads
from case import Case, assert_agree, blank, leaves
from engines import ROPT, Arrays, Call, confine, typical_seconds


class Family(NamedTuple):
    function: Callable
    # The dimensions of each argument, with names for the open ones.
    shapes: list[str]
    symbols: str
    sizes: list[tuple[int, ...]]
    dtype: str = "float32"

    def case(self, values: tuple[int, ...]) -> Case:
        named = dict(zip(self.symbols, values, strict=True))
        shapes = [tuple(named.get(size) or int(size) for size in shape.split(",")) for shape in self.shapes]
        return Case(self.function, shapes, self.dtype)

    def stablehlo(self) -> str:
        scope = jax.export.SymbolicScope()
        specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(it, scope=scope), self.dtype) for it in self.shapes]
        return jax.export.export(jax.jit(self.function))(*specs).mlir_module()


def block_shapes(width: int) -> list[str]:
    return [f"t,{width}", *(",".join(map(str, shape)) for shape in workloads.transformer_shapes(1, width)[1:])]


FAMILIES = {
    "matmul": Family(
        jnp.matmul, ["m,k", "k,n"], "mkn", [(512, 512, 512), (301, 777, 123), (1, 900, 2000), (700, 700, 1)]
    ),
    "mlp": Family(
        workloads.mlp, ["t,384", "384,1536", "1536", "1536,384", "384"], "t", [(1,), (4,), (13,), (60,), (500,)]
    ),
    "attention": Family(workloads.attention, ["8,t,64", "8,s,64", "8,s,64"], "ts", [(1, 999), (77, 77), (600, 600)]),
    "softmax": Family(jax.nn.softmax, ["m,n"], "mn", [(2000, 1000), (30000, 37), (4, 50000)]),
    "layer_norm": Family(workloads.layer_norm, ["b,t,768", "768", "768"], "bt", [(3, 211), (1, 9)]),
    "conv": Family(workloads.conv, ["b,h,w,32", "3,3,32,64"], "bhw", [(1, 57, 91), (16, 14, 14)]),
    "gaussian": Family(workloads.gaussian_u8, ["h,w"], "hw", [(1080, 1920), (333, 517)], "uint8"),
    "column_sum": Family(lambda x: x.sum(0), ["m,n"], "mn", [(3001, 1001), (50000, 20)]),
    "total_sum": Family(jnp.sum, ["n"], "n", [(5000,), (3000001,)]),
    "gelu": Family(jax.nn.gelu, ["n"], "n", [(3000,), (1000003,)]),
    "transpose": Family(lambda x: x.T, ["m,n"], "mn", [(1000, 1500)]),
    "transformer": Family(workloads.transformer_block, block_shapes(512), "t", [(1,), (20,), (200,)]),
}


def compiled(source: str, name: str) -> tuple[ctypes.CDLL, float]:
    """The library, and the lesser of two times to compile it with an empty cache."""
    with TemporaryDirectory() as folder:
        Path(folder, name).write_text(source)
        command: list[str | Path] = [ROPT, "compile", name, "--emit=so", "-o", "out.so", "--no-cache"]
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True)
            seconds.append(time.perf_counter() - start)
        return ctypes.CDLL(os.path.join(folder, "out.so")), min(seconds)


def call_of(entry: Callable, arguments: Arrays, likes: Arrays) -> Call:
    results, shapes = [blank(like) for like in likes], [np.array(it.shape, np.int64) for it in arguments]
    lists = [(ctypes.c_void_p * len(each))(*[it.ctypes.data for it in each]) for each in (arguments, results, shapes)]
    return lambda: None if entry(*lists) else (results, shapes)[0]


def measure(name: str, family: Family, rounds: int) -> list[tuple[float, float]]:
    """For each size, the speed and the compile time of the open library, relative to the static one."""
    library, open_compile = compiled(family.stablehlo(), "open.mlir")
    ratios = []
    for values in family.sizes:
        case = family.case(values)
        arguments = case.arguments()
        expected = leaves(jax.jit(case.function)(*arguments))
        fixed, static_compile = compiled(case.hlo(), "static.hlo")
        calls = [call_of(entry, arguments, expected) for entry in (fixed.ropt_main, library.ropt_main_sized)]
        for call in calls:
            assert_agree(leaves(call()), expected, 2e-4)
        times = [[typical_seconds(call, 0.05) for call in calls] for _ in range(rounds)]
        static, opened = map(min, zip(*times, strict=True))
        ratios.append((static / opened, open_compile / static_compile))
        label = f"{name} {'x'.join(map(str, values))}"
        print(
            f"{label:24}{static * 1e6:10.1f}{opened * 1e6:10.1f}{ratios[-1][0]:7.2f}"
            f"{static_compile * 1e3:10.0f}{open_compile * 1e3:7.0f}{ratios[-1][1]:7.2f}",
            flush=True,
        )
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(FAMILIES)}; by default all")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    confine(args.threads)
    print(f"{'':24}{'µs: static':>10}{'open':>10}{'speed':>7}{'ms: static':>11}{'open':>6}{'ratio':>7}")
    rows = [row for name in args.names or FAMILIES for row in measure(name, FAMILIES[name], args.rounds)]
    speeds, compiles = zip(*rows, strict=True)
    print(f"speed: geometric mean {statistics.geometric_mean(speeds):.2f}, worst {min(speeds):.2f}")
    print(f"compile time: geometric mean {statistics.geometric_mean(compiles):.2f}, worst {max(compiles):.2f}")


if __name__ == "__main__":
    main()
