"""The kernels of hvx_kernels.py in Halide, with narrow types and the best schedule that was found."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import halide as hl
import numpy as np
from hvx_kernels import (
    BINOMIAL5,
    BINOMIAL7,
    CHANNELS,
    MATRIX_SIZE,
    MULTIPLIER,
    SHIFT,
    VECTOR_BYTES,
    WIDTH,
    ZERO_POINT,
    Taps,
)

TARGET = "hexagon-32-noos-hvx-hvx_v66-no_runtime-no_asserts-no_bounds_query"
TYPES = {"uint8": hl.UInt(8), "int8": hl.Int(8), "int32": hl.Int(32)}
ROUND_UP = hl.TailStrategy.RoundUp

c, x, y, ci, xi, yi = (hl.Var(name) for name in ("c", "x", "y", "ci", "xi", "yi"))
u8, u16, i16, i32 = (partial(hl.cast, ty) for ty in (hl.UInt(8), hl.UInt(16), hl.Int(16), hl.Int(32)))
saturated_u8 = partial(hl.saturating_cast, hl.UInt(8))


def dot(taps: Taps, values: Sequence[hl.Expr]) -> hl.Expr:
    terms = [value if tap == 1 else value * tap for tap, value in zip(taps, values, strict=True)]
    return sum(terms[1:], terms[0])


def tile(out: hl.Func, rows: int, width: int = VECTOR_BYTES) -> hl.Func:
    return out.tile(x, y, xi, yi, width, rows, ROUND_UP).vectorize(xi).unroll(yi)


def walk_down(out: hl.Func, rows: int) -> None:
    """All stages are inlined, and the tiles go down each column."""
    tile(out, rows).reorder(xi, yi, y, x)


def per_tile(out: hl.Func, column: hl.Func) -> hl.Func:
    return column.compute_at(out, x).align_bounds(x, VECTOR_BYTES).vectorize(x, VECTOR_BYTES, ROUND_UP).unroll(y)


def in_registers(out: hl.Func, column: hl.Func, rows: int, width: int = VECTOR_BYTES) -> None:
    """The vertical stage is computed again for each tile."""
    per_tile(tile(out, rows, width), column).store_in(hl.MemoryType.Register).unroll(x)


def gaussian5x5(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    column = hl.Func("column")
    column[x, y] = dot(BINOMIAL5, [i16(a[x, y + i]) for i in range(5)])
    # The sum may wrap in 16 bits, but bits 8 to 15 are exact.
    out[x, y] = u8(dot(BINOMIAL5, [column[x + i, y] for i in range(5)]) >> 8)
    in_registers(out, column, rows=2, width=384)


def gaussian7x7(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    column = hl.Func("column")
    column[x, y] = dot(BINOMIAL7, [i16(a[x, y + i]) for i in range(7)])
    out[x, y] = saturated_u8(dot(BINOMIAL7, [i32(column[x + i, y]) for i in range(7)]) >> 12)
    # A sliding window along x, through an aligned line buffer.
    per_tile(tile(out, rows=6), column).store_at(out, y).align_storage(x, VECTOR_BYTES)


def sobel3x3(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    column, row = hl.Func("column"), hl.Func("row")
    column[x, y] = dot((1, 2, 1), [u16(a[x, y + i]) for i in range(3)])
    row[x, y] = dot((1, 2, 1), [u16(a[x + i, y]) for i in range(3)])
    out[x, y] = saturated_u8(i16(hl.absd(column[x, y], column[x + 2, y]) + hl.absd(row[x, y], row[x, y + 2])))
    walk_down(out, rows=20)


def dilate3x3(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    column = hl.Func("column")
    column[x, y] = hl.max(a[x, y], a[x, y + 1], a[x, y + 2])
    out[x, y] = hl.max(column[x, y], column[x + 1, y], column[x + 2, y])
    in_registers(out, column, rows=8, width=384)


def median3x3(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    def middle(p: hl.Expr, q: hl.Expr, r: hl.Expr) -> hl.Expr:
        return hl.max(hl.min(p, q), hl.min(hl.max(p, q), r))

    sorted_column, values = hl.Func("column"), [a[x, y + i] for i in range(3)]
    sorted_column[x, y] = (hl.min(*values), middle(*values), hl.max(*values))
    lows, middles, highs = ([sorted_column[x + i, y][j] for i in range(3)] for j in range(3))
    out[x, y] = middle(hl.max(*lows), middle(*middles), hl.min(*highs))
    in_registers(out, sorted_column, rows=4)


def conv3x3(out: hl.Func, a: hl.ImageParam, b: hl.ImageParam) -> None:
    out[x, y] = saturated_u8(sum(i32(i16(a[x + j, y + i]) * i16(b[j, i])) for i in range(3) for j in range(3)) >> 4)
    walk_down(out, rows=4)


def matmul(out: hl.Func, a: hl.ImageParam, b: hl.ImageParam) -> None:
    k, ki, r = hl.Var("k"), hl.Var("ki"), hl.RDom([(0, 4), (0, MATRIX_SIZE // 4)])
    packed, total = hl.Func("packed"), hl.Func("total")
    # Four rows in each 32-bit lane, as vrmpy takes them. The packing is counted too.
    packed[ki, x, k] = b[x, 4 * k + ki]
    total[x, y] = 0
    total[x, y] += i32(a[4 * r.y + r.x, y]) * i32(packed[r.x, x, r.y])
    out[x, y] = total[x, y]
    out.tile(x, y, xi, yi, 256, 2, ROUND_UP).vectorize(xi, 32).unroll(xi).unroll(yi)
    total.compute_at(out, x).vectorize(x, 32).unroll(x).unroll(y)
    update = total.update().split(x, x, xi, 32).reorder(r.x, xi, x, y, r.y)
    update.atomic().vectorize(r.x).vectorize(xi).unroll(x).unroll(y)
    packed.compute_root().bound(ki, 0, 4).vectorize(x, VECTOR_BYTES).unroll(ki)


def transpose(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    """Halide gathers a column byte by byte, so each block of 128 rows goes through a chain of interleaves."""
    rows, block, first = VECTOR_BYTES, VECTOR_BYTES * WIDTH, hl.Func("first")

    def interleaves(stage: hl.Func, ways: int) -> None:
        stage.compute_at(out, x).split(x, x, xi, ways, ROUND_UP).unroll(xi).vectorize(x, VECTOR_BYTES, ROUND_UP)

    # A row is read by its own loop, so that no address needs a division.
    first[x, c, y] = a[x // 8, y * rows + x % 8 * (rows // 8) + c]
    interleaves(first.bound(x, 0, 8 * WIDTH).bound(c, 0, rows // 8), 8)
    stage = hl.Func("flat")
    stage[x, y] = first[x % (8 * WIDTH), x // (8 * WIDTH), y]
    for name in ("second", "third"):
        before, stage = stage, hl.Func(name)
        stage[x, y] = before[x % 4 * (block // 4) + x // 4, y]
        interleaves(stage.bound(x, 0, block), 4)
    out[x, y] = stage[y * rows + x % rows, x // rows]
    tile(out, rows=8).reorder(xi, yi, y, x)


def interleave(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    out[c, x, y] = a[x, y, c]
    out.unroll(c).vectorize(x, VECTOR_BYTES, ROUND_UP).unroll(x, 5)


def look_up(out: hl.Func, a: hl.ImageParam, b: hl.ImageParam) -> None:
    out[x, y] = u8(b[i32(a[x, y]), 0])
    tile(out, rows=2)


def halve(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    # Summed along the rows first, this needs an instruction that Halide picks but does not define.
    columns = [u16(a[2 * x + j, 2 * y]) + u16(a[2 * x + j, 2 * y + 1]) for j in range(2)]
    out[x, y] = saturated_u8((i16(columns[0] + columns[1]) + 2) >> 2)
    tile(out, rows=6)


def double(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    def between(first: hl.Expr, second: hl.Expr, at: hl.Var) -> hl.Expr:
        return hl.select(at % 2 == 0, first * 3 + second, first + second * 3)

    column = hl.Func("column")
    column[x, y] = between(i16(a[x, y // 2]), i16(a[x, y // 2 + 1]), y)
    out[x, y] = saturated_u8((between(column[x // 2, y], column[x // 2 + 1, y], x) + 8) >> 4)
    tile(out, rows=8, width=2 * VECTOR_BYTES)
    per_tile(out, column).store_in(hl.MemoryType.Register).unroll(x)


def requantized(sums: hl.Expr) -> hl.Expr:
    return saturated_u8(hl.saturating_cast(hl.Int(16), ((sums * MULTIPLIER + (1 << SHIFT - 1)) >> SHIFT) + ZERO_POINT))


def conv_layer(out: hl.Func, a: hl.ImageParam, b: hl.ImageParam) -> None:
    k, ki, r = hl.Var("k"), hl.Var("ki"), hl.RDom([(0, 4), (0, CHANNELS // 4), (0, 3), (0, 3)])
    packed, total = hl.Func("packed"), hl.Func("total")
    packed[ki, c, k, x, y] = b[c, 4 * k + ki, x, y]
    total[c, x, y] = 0
    total[c, x, y] += i32(a[4 * r.y + r.x, x + r.z, y + r.w]) * i32(packed[r.x, c, r.y, r.z, r.w])
    out[c, x, y] = requantized(total[c, x, y])
    out.split(x, x, xi, 2, ROUND_UP).vectorize(c).unroll(xi)
    total.compute_at(out, x).store_in(hl.MemoryType.Register).vectorize(c, 32).unroll(c).unroll(x)
    update = total.update().split(c, c, ci, 32).reorder(r.x, ci, c, x, r.y, r.z, r.w)
    update.atomic().vectorize(r.x).vectorize(ci).unroll(c).unroll(x).unroll(r.y, 4)
    packed.compute_root().bound(ki, 0, 4).vectorize(c, VECTOR_BYTES).unroll(ki)


def depthwise_layer(out: hl.Func, a: hl.ImageParam, b: hl.ImageParam) -> None:
    products = (i32(i16(a[c, x + j, y + i]) * i16(b[c, 0, j, i])) for i in range(3) for j in range(3))
    out[c, x, y] = requantized(sum(products))
    out.vectorize(c).unroll(x, 2)


def average_pool(out: hl.Func, a: hl.ImageParam, _: hl.ImageParam) -> None:
    total = sum(u16(a[c, 2 * x + j, 2 * y + i]) for j in range(3) for i in range(3))
    out[c, x, y] = u8(i16((i32(i16(total)) * (2**16 // 9 + 1) + 2**15) >> 16))
    out.vectorize(c).unroll(x, 2)


PIPELINES: dict[str, Callable] = {
    each.__name__: each
    for each in (
        *(gaussian5x5, gaussian7x7, sobel3x3, dilate3x3, median3x3, conv3x3, matmul),
        *(transpose, interleave, look_up, halve, double, conv_layer, depthwise_layer, average_pool),
    )
}


def compile_pipeline(name: str, arrays: Sequence[np.ndarray], path: Path) -> None:
    """Writes an object with the function `pipeline`, for the exact shapes of two operands and a result."""
    a, b = (
        hl.ImageParam(TYPES[array.dtype.name], array.ndim, title) for array, title in zip(arrays[:2], "ab", strict=True)
    )
    out = hl.Func("out")
    PIPELINES[name](out, a, b)
    for buffer, array in zip((a, b, out.output_buffer()), arrays, strict=True):
        buffer.set_host_alignment(VECTOR_BYTES)
        for dim, (size, stride) in enumerate(zip(array.shape[::-1], array.strides[::-1], strict=True)):
            buffer.dim(dim).set_bounds(0, size).set_stride(stride // array.itemsize)
    out.compile_to_object(str(path), [a, b], "pipeline", hl.Target(TARGET))
