"""Seeded random shapes of matmul, convolution and reduction: tiny and huge, skinny and square, prime and round."""

import random
from collections.abc import Callable
from functools import partial
from itertools import count
from math import isqrt, prod

import jax.numpy as jnp
import numpy as np
from case import Case
from jax import lax

MAX_MULTIPLIES = 2**31
MAX_ELEMENTS = 2**24

# A case with its name, or nothing if its size is out of range.
Drawn = tuple[str, Case] | None


def size(rng: random.Random, most: int) -> int:
    """Each order of magnitude is as likely as any other. A third are powers of two, and a third are primes."""
    exact = int(most ** rng.random() + 0.5)
    prime = next(n for n in count(max(exact, 2)) if all(n % divisor for divisor in range(2, isqrt(n) + 1)))
    return rng.choice([exact, prime, 1 << (exact.bit_length() - 1)])


def matmul(rng: random.Random, least: float) -> Drawn:
    m, n, k = (size(rng, 16384) for _ in range(3))
    if not least <= m * n * k / MAX_MULTIPLIES <= 1 or max(m * n, m * k, n * k) > MAX_ELEMENTS:
        return None
    form = rng.choice(["nn", "nn", "nt", "tn"])

    def product(multiply: Callable, a: np.ndarray, b: np.ndarray, **out: np.ndarray) -> np.ndarray:
        return multiply(a.T if form == "tn" else a, b.T if form == "nt" else b, **out)

    shapes = [(k, m) if form == "tn" else (m, k), (n, k) if form == "nt" else (k, n)]
    name = f"matmul_{form}_{m}x{k}x{n}"
    return name, Case(partial(product, jnp.matmul), [*shapes], blas=partial(product, np.matmul))


def convolution(rng: random.Random, least: float) -> Drawn:
    batch, height, width = rng.choice([1, 1, size(rng, 32)]), 2 + size(rng, 256), 2 + size(rng, 256)
    inputs, outputs, taps, stride = size(rng, 512), size(rng, 512), rng.choice([1, 3, 3, 5, 7]), rng.choice([1, 1, 2])
    groups, outputs = rng.choice([(1, outputs)] * 5 + [(inputs, inputs)])
    pixels, depth = batch * height * width, inputs // groups
    work = pixels * outputs * depth * taps**2
    if not least <= work / MAX_MULTIPLIES <= 1 or pixels * max(inputs, outputs) > MAX_ELEMENTS:
        return None
    layout, filters, shapes = rng.choice(
        [("NHWC", "HWIO", [(batch, height, width, inputs), (taps, taps, depth, outputs)])] * 3
        + [("NCHW", "OIHW", [(batch, inputs, height, width), (outputs, depth, taps, taps)])]
    )
    convolve = partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding="SAME",
        dimension_numbers=(layout, filters, layout),
        feature_group_count=groups,
    )
    name = f"conv_{layout}_{batch}x{height}x{width}x{inputs}_to{outputs}_k{taps}s{stride}g{groups}"
    return name, Case(convolve, [*shapes])


def reduction(rng: random.Random, least: float) -> Drawn:
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    shape = tuple(size(rng, min(MAX_ELEMENTS, int(2 ** (40 / rank)))) for _ in range(rank))
    axes = tuple(sorted(rng.sample(range(rank), rng.randint(1, max(rank - 1, 1)))))
    if not least <= prod(shape) / MAX_ELEMENTS <= 1:
        return None
    op = rng.choice(["sum", "sum", "max"])
    name = f"reduce_{op}_{'x'.join(map(str, shape))}_over{''.join(map(str, axes))}"
    return name, Case(partial(getattr(jnp, op), axis=axes), [shape])


def sweep(each: int, seed: int) -> dict[str, Case]:
    """Two in three have at least 1/256 of the most work allowed. On small shapes, call overhead hides all else."""
    cases: dict[str, Case] = {}
    for kinds, draw in enumerate((matmul, convolution, reduction), start=1):
        rng = random.Random(seed)
        while len(cases) < kinds * each:
            if drawn := draw(rng, 1 / 256 if len(cases) % 3 else 0):
                cases.update([drawn])
    return cases
