"""Seeded random shapes of matmul, convolution and reduction: tiny and huge, skinny and square, prime and round."""

import random
from collections.abc import Callable
from functools import partial
from itertools import count
from math import isqrt, prod

import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import Workload

MAX_MULTIPLIES = 2**31
MAX_ELEMENTS = 2**24


def size(rng: random.Random, most: int) -> int:
    """Each order of magnitude is as likely as any other. A third are powers of two, and a third are primes."""
    exact = int(most ** rng.random() + 0.5)
    prime = next(n for n in count(max(exact, 2)) if all(n % divisor for divisor in range(2, isqrt(n) + 1)))
    return rng.choice([exact, prime, 1 << (exact.bit_length() - 1)])


def signature(*shapes: tuple[int, ...]) -> str:
    return " ".join(f"f32[{','.join(map(str, shape))}]" for shape in shapes)


def matmul(rng: random.Random, least: float) -> Workload | None:
    m, n, k = (size(rng, 16384) for _ in range(3))
    if not least <= m * n * k / MAX_MULTIPLIES <= 1 or max(m * n, m * k, n * k) > MAX_ELEMENTS:
        return None
    form = rng.choice(["nn", "nn", "nt", "tn"])

    def product(multiply: Callable, a: np.ndarray, b: np.ndarray, **out: np.ndarray) -> np.ndarray:
        return multiply(a.T if form == "tn" else a, b.T if form == "nt" else b, **out)

    shapes = signature((k, m) if form == "tn" else (m, k), (n, k) if form == "nt" else (k, n))
    name = f"matmul_{form}_{m}x{k}x{n}"
    return Workload(name, partial(product, jnp.matmul), shapes, numpy=partial(product, np.matmul))


def convolution(rng: random.Random, least: float) -> Workload | None:
    batch, height, width = rng.choice([1, 1, size(rng, 32)]), 2 + size(rng, 256), 2 + size(rng, 256)
    inputs, outputs, taps, stride = size(rng, 512), size(rng, 512), rng.choice([1, 3, 3, 5, 7]), rng.choice([1, 1, 2])
    groups, outputs = rng.choice([(1, outputs)] * 5 + [(inputs, inputs)])
    pixels, depth = batch * height * width, inputs // groups
    work = pixels * outputs * depth * taps**2
    if not least <= work / MAX_MULTIPLIES <= 1 or pixels * max(inputs, outputs) > MAX_ELEMENTS:
        return None
    layout, filters, shapes = rng.choice(
        [("NHWC", "HWIO", signature((batch, height, width, inputs), (taps, taps, depth, outputs)))] * 3
        + [("NCHW", "OIHW", signature((batch, inputs, height, width), (outputs, depth, taps, taps)))]
    )
    convolve = partial(
        lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding="SAME",
        dimension_numbers=(layout, filters, layout),
        feature_group_count=groups,
    )
    name = f"conv_{layout}_{batch}x{height}x{width}x{inputs}_to{outputs}_k{taps}s{stride}g{groups}"
    return Workload(name, convolve, shapes)


def reduction(rng: random.Random, least: float) -> Workload | None:
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    shape = tuple(size(rng, min(MAX_ELEMENTS, int(2 ** (40 / rank)))) for _ in range(rank))
    axes = tuple(sorted(rng.sample(range(rank), rng.randint(1, max(rank - 1, 1)))))
    if not least <= prod(shape) / MAX_ELEMENTS <= 1:
        return None
    op = rng.choice(["sum", "sum", "max"])
    name = f"{op}_{'x'.join(map(str, shape))}_over{''.join(map(str, axes))}"
    return Workload(name, partial(getattr(jnp, op), axis=axes), signature(shape))


def sweep(each: int, seed: int) -> list[Workload]:
    """Two in three have at least 1/256 of the most work allowed. On small shapes, call overhead hides all else."""
    workloads: dict[str, Workload] = {}
    for kinds, draw in enumerate((matmul, convolution, reduction), start=1):
        rng = random.Random(seed)
        while len(workloads) < kinds * each:
            if workload := draw(rng, 1 / 256 if len(workloads) % 3 else 0):
                workloads[workload.name] = workload
    return list(workloads.values())
