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


class Case(NamedTuple):
    function: Callable
    shapes: list[Shape]
    dtype: str = "float32"
    # The function in NumPy with an `out` argument, if OpenBLAS can do it in one call.
    blas: Callable | None = None

    def arguments(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        if np.dtype(self.dtype).kind == "f":
            return [on_cache_line((rng.random(shape, "f4") - 0.5).astype(self.dtype)) for shape in self.shapes]
        return [on_cache_line(rng.integers(0, 256, shape).astype(self.dtype)) for shape in self.shapes]

    def hlo(self) -> str:
        abstract = [jax.ShapeDtypeStruct(shape, self.dtype) for shape in self.shapes]
        return jax.jit(self.function, keep_unused=True).trace(*abstract).lower().as_text("hlo")
