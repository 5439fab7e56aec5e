"""The kernels in Halide, with narrow types and with the schedules that gave the fewest packets in a search."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import halide as hl
from plain import G5, G7, MATRIX, VECTOR

# Halide's expressions, functions and images, which have no type annotations.
Term = Any

x, y, xi, yi = (hl.Var(name) for name in ("x", "y", "xi", "yi"))
ROUND = hl.TailStrategy.RoundUp
U8, U16, I16, I32 = hl.UInt(8), hl.UInt(16), hl.Int(16), hl.Int(32)


def dot(weights: Sequence[int], ty: Term, values: Iterable[Term]) -> Term:
    wide = (hl.cast(ty, value) for value in values)
    terms = [value if weight == 1 else value * weight for weight, value in zip(weights, wide, strict=True)]
    return sum(terms[1:], terms[0])


def tile(out: Term, width: int, rows: int) -> Term:
    return out.tile(x, y, xi, yi, width, rows, ROUND).vectorize(xi).unroll(yi)


def per_tile(stage: Term, out: Term) -> Term:
    return stage.compute_at(out, x).align_bounds(x, VECTOR).vectorize(x, VECTOR, ROUND).unroll(y)


def in_registers(stage: Term, out: Term, width: int, rows: int) -> None:
    tile(out, width, rows)
    per_tile(stage, out).store_in(hl.MemoryType.Register).unroll(x)


def gaussian5x5(out: Term, a: Term, _: Term) -> None:
    column = hl.Func("column")
    column[x, y] = dot(G5, I16, (a[x, y + i] for i in range(5)))
    # The sum may wrap, but bits 8 to 15 are exact.
    out[x, y] = hl.cast(U8, dot(G5, I16, (column[x + i, y] for i in range(5))) >> 8)
    in_registers(column, out, 3 * VECTOR, 2)


def gaussian7x7(out: Term, a: Term, _: Term) -> None:
    column = hl.Func("column")
    column[x, y] = dot(G7, I16, (a[x, y + i] for i in range(7)))
    out[x, y] = hl.saturating_cast(U8, dot(G7, I32, (column[x + i, y] for i in range(7))) >> 12)
    tile(out, VECTOR, 6)
    per_tile(column, out).store_at(out, y).align_storage(x, VECTOR)


def sobel3x3(out: Term, a: Term, _: Term) -> None:
    column, row = hl.Func("column"), hl.Func("row")
    column[x, y] = dot((1, 2, 1), U16, (a[x, y + i] for i in range(3)))
    row[x, y] = dot((1, 2, 1), U16, (a[x + i, y] for i in range(3)))
    total = hl.absd(column[x, y], column[x + 2, y]) + hl.absd(row[x, y], row[x, y + 2])
    out[x, y] = hl.saturating_cast(U8, hl.cast(I16, total))
    tile(out, VECTOR, 20).reorder(xi, yi, y, x)


def dilate3x3(out: Term, a: Term, _: Term) -> None:
    column = hl.Func("column")
    column[x, y] = hl.max(a[x, y], a[x, y + 1], a[x, y + 2])
    out[x, y] = hl.max(column[x, y], column[x + 1, y], column[x + 2, y])
    in_registers(column, out, 3 * VECTOR, 8)


def median3x3(out: Term, a: Term, _: Term) -> None:
    def middle(p: Term, q: Term, r: Term) -> Term:
        return hl.max(hl.min(p, q), hl.min(hl.max(p, q), r))

    column, rows = hl.Func("column"), [a[x, y + i] for i in range(3)]
    column[x, y] = (hl.min(*rows), middle(*rows), hl.max(*rows))
    low, mid, high = ([column[x + i, y][rank] for i in range(3)] for rank in range(3))
    out[x, y] = middle(hl.max(*low), middle(*mid), hl.min(*high))
    in_registers(column, out, VECTOR, 4)


def conv3x3(out: Term, a: Term, b: Term) -> None:
    products = (hl.cast(I16, a[x + j, y + i]) * hl.cast(I16, b[j, i]) for i in range(3) for j in range(3))
    out[x, y] = hl.saturating_cast(U8, sum(hl.cast(I32, product) for product in products) >> 4)
    tile(out, VECTOR, 4).reorder(xi, yi, y, x)


def matmul(out: Term, a: Term, b: Term) -> None:
    k, ki, packed, total = hl.Var("k"), hl.Var("ki"), hl.Func("packed"), hl.Func("total")
    r = hl.RDom([(0, 4), (0, MATRIX // 4)])
    packed[ki, x, k] = b[x, 4 * k + ki]
    total[x, y] = 0
    total[x, y] += hl.cast(I32, a[4 * r.y + r.x, y]) * hl.cast(I32, packed[r.x, x, r.y])
    out[x, y] = total[x, y]
    out.tile(x, y, xi, yi, MATRIX, 2, ROUND).vectorize(xi, 32).unroll(xi).unroll(yi)
    total.compute_at(out, x).vectorize(x, 32).unroll(x).unroll(y)
    update = total.update().split(x, x, xi, 32).reorder(r.x, xi, x, y, r.y)
    update.atomic().vectorize(r.x).vectorize(xi).unroll(x).unroll(y)
    packed.compute_root().bound(ki, 0, 4).vectorize(x, VECTOR).unroll(ki)


PIPELINES: dict[str, Callable[[Term, Term, Term], None]] = {
    pipeline.__name__: pipeline
    for pipeline in (gaussian5x5, gaussian7x7, sobel3x3, dilate3x3, median3x3, conv3x3, matmul)
}
