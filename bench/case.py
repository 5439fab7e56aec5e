"""What a benchmark measures: a JAX function, and the arrays that it is called on."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

CACHE_LINE = 64
Shape = tuple[int, ...]


def blank(like: np.ndarray) -> np.ndarray:
    """Zeros that start on a cache line. JAX uses such an array in place, so all engines get the same memory."""
    spare = CACHE_LINE // like.itemsize
    storage = np.zeros(like.size + spare, like.dtype)
    skip = spare - storage.ctypes.data % CACHE_LINE // like.itemsize
    return storage[skip : skip + like.size].reshape(like.shape)


def on_cache_line(values: np.ndarray) -> np.ndarray:
    placed = blank(values)
    np.copyto(placed, values)
    return placed


def leaves(results: object) -> list[np.ndarray]:
    return [np.asarray(result) for result in jax.tree.leaves(results)]


def assert_agree(results: list[np.ndarray], expected: list[np.ndarray], tolerance: float) -> None:
    """Integers must be equal. Floats may differ by `tolerance` times the largest element."""
    for result, wanted in zip(results, expected, strict=True):
        result = result.view(wanted.dtype).reshape(wanted.shape)
        if wanted.dtype.kind in "iu":
            np.testing.assert_array_equal(result, wanted)
        else:
            result, wanted = result.astype("f4"), wanted.astype("f4")
            # A lone sum may cancel to nearly nothing.
            scale = max(np.abs(wanted).max(), 0.5 if wanted.size == 1 else 0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=tolerance * scale)


class Case(NamedTuple):
    function: Callable
    shapes: list[Shape]
    dtype: str = "float32"
    # The function in NumPy with an `out` argument, if OpenBLAS can do it in one call.
    blas: Callable | None = None
    # For ropt. A case that needs any does not count towards a mean.
    flags: tuple[str, ...] = ()

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if "float" in self.dtype:
            # Small enough that a deep network does not saturate.
            return [on_cache_line((rng.standard_normal(shape, "f4") / 10).astype(self.dtype)) for shape in self.shapes]
        return [on_cache_line(rng.integers(0, 256, shape).astype(self.dtype)) for shape in self.shapes]

    def hlo(self) -> str:
        abstract = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in self.shapes]
        return jax.jit(self.function, keep_unused=True).trace(*abstract).lower().as_text("hlo")
