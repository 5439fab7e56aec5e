"""Random loop nests and random OpenCL kernels, beside clang's code.

ROPT_FUZZ_SEED is the first seed, and ROPT_FUZZ_CASES how many to run.
"""

import os
import random

import numpy as np
import pytest
from llvm_support import Native, Written, assert_close, emit_llvm, grid_flags, run_ropt

FIRST = int(os.environ.get("ROPT_FUZZ_SEED", 0))
SEEDS = range(FIRST, FIRST + int(os.environ.get("ROPT_FUZZ_CASES", 18)))
ARRAYS = "abc"


class Nest:
    """Affine loops on three square arrays, in unsigned arithmetic so that every order of a sum gives the same."""

    side = 16

    def __init__(self, seed):
        self.random = random.Random(seed)

    def index(self, loops):
        chosen = self.random.sample(loops, min(len(loops), self.random.choice([0, 1, 1, 1, 1, 2])))
        text = " + ".join([*chosen, str(self.random.choice([0, 0, 0, 1, 3]))])
        return f"{self.side - 1} - ({text})" if self.random.random() < 0.1 else text

    def place(self, loops, arrays):
        if self.random.random() < 0.2:
            return self.random.choice("st")
        return f"{self.random.choice(arrays)}[{self.index(loops)}][{self.index(loops)}]"

    def target(self, loops):
        """Mostly a box of elements, since nothing else can be raised."""
        if self.random.random() < 0.1:
            return self.place(loops, "bc")
        row, column = (self.index([name] if name else []) for name in self.random.sample([*loops, "", ""], 2))
        return self.random.choice([f"b[{row}][{column}]", f"c[{row}][{column}]", f"c[{row}][{column}]", "s"])

    def value(self, loops, depth=2):
        if depth == 0 or self.random.random() < 0.3:
            return self.random.choice(
                [self.place(loops, "a" * 12 + "bbc")] * 6 + ["3u", f"(unsigned)({self.index(loops)})"]
            )
        left, right = self.value(loops, depth - 1), self.value(loops, depth - 1)
        return self.random.choice(["({} + {})", "({} * {})", "({} - {})", "({0} > {1} ? {0} : {1})"]).format(
            left, right
        )

    def block(self, loops):
        return "{\n" + "".join(self.statement(loops) for _ in range(self.random.choice([1, 1, 1, 2, 2, 3]))) + "}\n"

    def statement(self, loops):
        roll, name, size = self.random.random(), f"i{len(loops)}", self.random.randint(2, 6)
        if roll < [0.9, 0.6, 0.3, 0][len(loops)]:
            upwards = f"{name} = {self.random.choice([0, 0, 0, 1])}; {name} < {size}; {name}"
            forms = [f"{upwards}++"] * 4 + [f"{upwards} += 2", f"{name} = {size}; {name} >= 0; {name}--"]
            return f"for (int {self.random.choice(forms)}) {self.block([*loops, name])}"
        if roll > 0.88:
            condition = self.random.choice([f"{self.index(loops)} < {size}", f"{self.value(loops, 0)} & 1"])
            return f"if ({condition}) {self.block(loops)}"
        return f"{self.target(loops)} {self.random.choice(['=', '=', '+=', '+=', '-=', '^='])} {self.value(loops)};\n"

    def program(self):
        parameters = ", ".join(f"unsigned {name}[{self.side}][{self.side}]" for name in ARRAYS)
        ending = self.random.choice(["", "c[15][15] += s;"])
        return f"void f({parameters}) {{\nunsigned s = 1, t = 2;\n{self.block([])}{ending}}}\n"


class LongNest(Nest):
    """Loops that are long enough for clang to unroll and vectorise, some of them triangular."""

    side = 112

    def statement(self, loops):
        if self.random.random() >= [1, 0.7, 0.4, 0][len(loops)]:
            operator = self.random.choice(["=", "+=", "+=", "-="])
            guard = self.random.choice(
                [""] * 6 + [f"if ({self.index(loops)} < 30) ", f"if ({self.value(loops, 0)} & 1) "]
            )
            return f"{guard}{self.target(loops)} {operator} {self.value(loops)};\n"
        name, size = f"i{len(loops)}", self.random.choice([37, 40, 51])
        start, end = self.random.choice([(0, size)] * 2 + [b for i in loops for b in [(0, i), (f"{i} + 1", size)]])
        forms = [f"{name} = {start}; {name} < {end}; {name}++"] * 4 + [f"{name} = {end}; {name} > {start}; {name}--"]
        return f"for (int {self.random.choice(forms)}) {self.block([*loops, name])}"


class Kernel:
    """Work-items that branch and loop on their own data, and exchange values between barriers."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def value(self, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            return self.random.choice(["x", "y", "u", "i", "own", "5u", "a[i]", "a[2 * i + 1]", "a[i + u % 4]"])
        forms = ["({} + {})", "({} * {})", "({} ^ {} >> 3)", "(a[({} + {}) % 512])", "({} / ({} % 7 + 1))"]
        forms += ["(mine[{} % 4] - {})"]
        return self.random.choice(forms).format(self.value(depth - 1), self.value(depth - 1))

    def block(self, depth, is_uniform, in_loop):
        statements = (self.statement(depth, is_uniform, in_loop) for _ in range(self.random.randint(1, 4)))
        return "{\n" + "".join(statements) + "}\n"

    def statement(self, depth, is_uniform, in_loop):
        kind = self.random.choice(["simple"] * 3 + ["if", "for", "exchange", "leave"] * (depth < 3))
        is_same = self.random.random() < 0.4 and is_uniform
        source, n = "get_group_id(0)" if is_same else self.value(1), f"n{depth}"
        if kind == "if":
            yes, no = (self.block(depth + 1, is_same, in_loop) for _ in range(2))
            return f"if ({source} % 3) {yes}else {no}"
        if kind == "for":
            return f"for (uint {n} = {source} % 4; {n} < 4; {n}++) {self.block(depth + 1, is_same, not is_same)}"
        if kind == "exchange" and is_uniform:
            wait = "barrier(CLK_LOCAL_MEM_FENCE);"
            return f"all[own] = {self.value()}; {wait} y += all[{self.value(1)} % get_local_size(0)]; {wait}\n"
        if kind == "leave" and in_loop:
            return f"if ({source} & 4) {self.random.choice(['break', 'continue'])};\n"
        targets = ["x", "y", "b[3 * i]", "b[3 * i + 1]", "c[i]", f"mine[{source} % 4]"]
        return f"{self.random.choice(targets)} += {self.value()};\n" if kind == "simple" else "u = u * 3 + 1;\n"

    def program(self):
        return f"""kernel void f(const global uint *a, global uint *b, global uint *c) {{
            local uint all[64];
            uint i = get_global_id(0), own = get_local_id(0), x = a[i], y = i, u = 1, mine[4] = {{1, 2, 3, 4}};
            {self.block(0, True, False)}{self.block(0, True, False)}
            b[3 * i + 2] = x + y + u + mine[x % 4];
        }}"""


def check(folder, source, flags, dims, grid, *options):
    a, b, c = np.random.default_rng(0).integers(0, 2**32, (3, *dims), "u4")
    file, arguments = emit_llvm(source, folder / "f.ll", *flags), [a, Written(b), Written(c)]
    got, _ = run_ropt(folder, file, "f", arguments, *(grid_flags(*grid) if grid else []), *options)
    assert_close(got, Native(folder, file).run("f", arguments, *grid))


@pytest.mark.parametrize("seed", SEEDS)
def test_loop_nest(seed, tmp_path):
    (tmp_path / "f.c").write_text(Nest(seed).program())
    check(tmp_path, tmp_path / "f.c", [f"-O{[1, 0, 1, 2][seed % 4]}"], (Nest.side, Nest.side), ())


@pytest.mark.parametrize("seed", SEEDS)
def test_long_loop_nest(seed, tmp_path):
    (tmp_path / "f.c").write_text(LongNest(seed).program())
    flags = [["-O2"], ["-O3", "-mavx2"], ["-O1"]][seed % 3]
    check(tmp_path, tmp_path / "f.c", flags, (LongNest.side, LongNest.side), ())


@pytest.mark.parametrize("seed", SEEDS)
def test_kernel(seed, tmp_path):
    (tmp_path / "f.cl").write_text(Kernel(seed).program())
    size, target = [32, 21, 5][seed % 3], ["x86", "x86:haswell"][seed % 2]
    flags = ["--target=spir64", f"-O{seed // 6 % 3}"]
    check(tmp_path, tmp_path / "f.cl", flags, (512,), ([3 * size], [size]), f"--target={target}")
