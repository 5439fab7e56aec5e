"""Calls the kernel of dense.hlo on NumPy arrays, without a copy."""

import ctypes

import numpy as np
from numpy.typing import ArrayLike, NDArray

LIBRARY = ctypes.CDLL("./libdense.so")


def pointers(*arrays: NDArray[np.float32]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def dense(x: ArrayLike, weights: ArrayLike) -> NDArray[np.float32]:
    # The kernel sees only addresses, so the type, the order and the shape must be right.
    inputs = [np.ascontiguousarray(array, dtype=np.float32) for array in (x, weights)]
    if [array.shape for array in inputs] != [(2, 3), (3, 4)]:
        raise ValueError("dense takes arrays of shape (2, 3) and (3, 4)")
    result = np.empty((2, 4), dtype=np.float32)
    if LIBRARY.dense(pointers(*inputs), pointers(result)) != 0:
        raise RuntimeError("the kernel failed")
    return result


if __name__ == "__main__":
    for row in dense([[1, 2, 3], [4, 5, 6]], [[1, 0, 1, -1], [0, 1, 1, 0], [0, 0, 1, 0]]):
        print(*(f"{value:g}" for value in row))
