"""Calls on arrays that are in a GPU's memory."""

import ctypes
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from ._arrays import GPUS, Foreign, from_dlpack
from ._native import Error, Kernel


def _empty_beside(example: Any, shape: Sequence[int], dtype: np.dtype) -> Any:
    """A new array of the example's library, on its device."""
    if hasattr(example, "__array_namespace__"):
        library = example.__array_namespace__()
        return library.empty(tuple(shape), dtype=getattr(library, dtype.name), device=example.device)
    library = sys.modules[type(example).__module__.partition(".")[0]]
    if hasattr(example, "new_empty"):
        return example.new_empty(shape, dtype=getattr(library, dtype.name))
    return library.empty(shape, dtype)


@cache
def _wait_function(family: str) -> Any:
    """The driver's function that waits for a stream. The kernel has loaded the driver by now."""
    if family == "nvptx":
        return ctypes.CDLL("libcuda.so.1").cuStreamSynchronize
    with open("/proc/self/maps") as maps:
        return ctypes.CDLL(
            next(line.split(maxsplit=5)[5].strip() for line in maps if "libamdhip64" in line)
        ).hipStreamSynchronize


def call(
    kernel: Kernel,
    family: str,
    example: Any,
    inputs: Sequence[Foreign],
    dtypes: Sequence[np.dtype],
    state: dict[int, Foreign],
) -> tuple[Any, ...]:
    """Returns the outputs that are not in `state`, which has the array for each output that is updated in place."""
    needed = GPUS[inputs[0].device[0]][0]
    if needed != family:
        raise Error(f"the arrays are on a GPU, so the model must be loaded with a target such as {needed!r}")
    shapes = [array.shape for array in inputs]
    new = {
        position: _empty_beside(example, shape, dtypes[position])
        for position, shape in enumerate(kernel.output_shapes(shapes))
        if position not in state
    }
    outputs = [state[position] if position in state else from_dlpack(new[position]) for position in range(len(dtypes))]
    kernel.call_on_device(shapes, [array.address for array in inputs], [array.address for array in outputs])
    # The arrays' library has streams of its own, which know nothing of this call.
    if status := _wait_function(family)(None):
        raise Error(f"the GPU's driver reports error {status}")
    return tuple(new.values())
