"""Programs in HLO that can be made at any size, for measuring how compile time grows."""

import random
from collections.abc import Callable

ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) c = f32[] add(a, b) }\n"


def computation(name: str, lines: list[str]) -> str:
    return name + " {\n" + "\n".join(lines) + "\n}\n"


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
    return ADD + computation("ENTRY main", lines)


def large_constant(rows: int, columns: int = 5000) -> str:
    row = ", ".join(f"{(column * 37 % 1009) / 1009:.6f}" for column in range(columns - 1))
    elements = ", ".join(f"{{{n}, {row}}}" for n in range(rows))
    return f"""ENTRY main {{
      x = f32[8,{rows}] parameter(0)
      w = f32[{rows},{columns}] constant({{{elements}}})
      y = f32[8,{columns}] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
    }}"""


def updates(count: int) -> str:
    """Each row of a matrix is computed from the one before, and written in place."""
    shape = f"f32[{count + 1},64]"
    lines = [f"x0 = {shape} parameter(0)", "z = s32[] constant(0)"]
    for n in range(count):
        lines += [
            f"i{n} = s32[] constant({n + 1})",
            f"s{n} = f32[1,64] slice(x{n}), slice={{[{n}:{n + 1}], [0:64]}}",
            f"t{n} = f32[1,64] multiply(s{n}, s{n})",
            f"x{n + 1} = {shape} dynamic-update-slice(x{n}, t{n}, i{n}, z)",
        ]
    return computation("ENTRY main", lines)


def carried(count: int) -> str:
    """A loop that carries many arrays, each of which it multiplies by the next."""
    state, numbers = "(s32[], " + ", ".join(["f32[64]"] * count) + ")", range(count)
    start = [f"p = {state} parameter(0)", "i = s32[] get-tuple-element(p), index=0"]
    condition = [*start, "n = s32[] constant(10)", "c = pred[] compare(i, n), direction=LT"]
    body = [
        *start,
        "one = s32[] constant(1)",
        "j = s32[] add(i, one)",
        *(f"x{n} = f32[64] get-tuple-element(p), index={n + 1}" for n in numbers),
        *(f"y{n} = f32[64] multiply(x{n}, x{(n + 1) % count})" for n in numbers),
        f"t = {state} tuple(j, {', '.join(f'y{n}' for n in numbers)})",
    ]
    main = [
        "z = s32[] constant(0)",
        *(f"x{n} = f32[64] parameter({n})" for n in numbers),
        f"t = {state} tuple(z, {', '.join(f'x{n}' for n in numbers)})",
        f"w = {state} while(t), condition=condition, body=body",
    ]
    return computation("condition", condition) + computation("body", body) + computation("ENTRY main", main)


def integer_chain(count: int) -> str:
    ops = ("add", "multiply", "xor", "subtract", "maximum")
    lines = ["x0 = s32[1024] parameter(0)", "x1 = s32[1024] parameter(1)"]
    lines += [f"x{n + 2} = s32[1024] {ops[n % 5]}(x{n + 1}, x{n if n % 3 else 0})" for n in range(count)]
    return computation("ENTRY main", lines)


def transcendentals(count: int) -> str:
    rng, ops = random.Random(0), ("tanh", "exponential", "sine", "log", "logistic")
    lines = ["x0 = f32[1024] parameter(0)"]
    lines += [f"x{n + 1} = f32[1024] {rng.choice(ops)}(x{n})" for n in range(count)]
    return computation("ENTRY main", lines)


def sum_of_parameters(count: int) -> str:
    lines = [f"p{n} = f32[1024] parameter({n})" for n in range(count)]
    lines += [f"s{n} = f32[1024] add({f's{n - 1}' if n > 1 else 'p0'}, p{n})" for n in range(1, count)]
    return computation("ENTRY main", lines)


def stacked_slices(count: int) -> str:
    """The rows of a matrix in another order."""
    rows = random.Random(0).sample(range(count), count)
    lines = [f"x = f32[{count},64] parameter(0)"]
    lines += [f"s{row} = f32[1,64] slice(x), slice={{[{row}:{row + 1}], [0:64]}}" for row in rows]
    lines += [f"y = f32[{count},64] concatenate({', '.join(f's{row}' for row in rows)}), dimensions={{0}}"]
    return computation("ENTRY main", lines)


# Each program with the size at which it is compared with one of a tenth that size.
GROWING: list[tuple[Callable[[int], str], int]] = [
    (updates, 1000),
    (carried, 300),
    (integer_chain, 10000),
    (transcendentals, 1000),
    (sum_of_parameters, 1000),
    (stacked_slices, 1000),
]
