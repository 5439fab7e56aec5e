"""Views of other libraries' arrays, through DLPack or the buffer protocol."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ._native import Error, read_dlpack

_NUMPY_KINDS = {"s": "int", "u": "uint", "f": "float", "c": "complex", "bf": "bfloat"}
# By DLPack's code. Where the name has no width, the number of bits follows.
_DLPACK_KINDS = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"} | {
    code: f"float8_{name}"
    for code, name in enumerate("e3m4 e4m3 e4m3b11fnuz e4m3fn e4m3fnuz e5m2 e5m2fnuz".split(), start=7)
}
# Ordinary memory, and the pinned memory of CUDA and of ROCm.
_HOST_DEVICES = {1, 3, 11}
# DLPack's number for each kind of GPU, with ropt's target for it and DLPack's name for its default stream.
GPUS = {2: ("nvptx", 1), 10: ("amdgpu", 0)}


@cache
def _dtype_named(name: str) -> np.dtype:
    if name not in np.sctypeDict:
        import ml_dtypes  # noqa: F401 (It teaches NumPy the narrow types.)
    return np.dtype(name)


@cache
def dtype_of(element: str) -> np.dtype:
    """NumPy's type for one of ropt's, such as `s32` or `f8e5m2`."""
    if element == "pred":
        return np.dtype(bool)
    number, _, layout = element.partition("e")
    kind = number.rstrip("0123456789")
    return _dtype_named(_NUMPY_KINDS[kind] + number.removeprefix(kind) + (f"_e{layout}" if layout else ""))


@dataclass(frozen=True)
class Foreign:
    """An array that a DLPack capsule keeps alive."""

    capsule: object
    device: tuple[int, int]
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # In bytes.
    is_writable: bool

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = (self.address, not self.is_writable)
        return {
            "version": 3,
            "data": data,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"V{self.dtype.itemsize}",
        }

    @property
    def is_dense(self) -> bool:
        step = self.dtype.itemsize
        for size, stride in reversed(list(zip(self.shape, self.strides or (), strict=False))):
            if size > 1 and stride != step and 0 not in self.shape:
                return False
            step *= size
        return True


def from_dlpack(value: Any) -> Foreign:
    kind, number = map(int, value.__dlpack_device__())
    if kind not in _HOST_DEVICES and kind not in GPUS:
        raise Error(f"it is on a device of DLPack's type {kind}, which ropt cannot use")
    # The producer makes the default stream wait for the array.
    stream = {"stream": GPUS[kind][1]} if kind in GPUS else {}
    try:
        capsule = value.__dlpack__(max_version=(1, 0), **stream)
    except TypeError:  # The protocol asks for this second try, for producers that predate versions.
        capsule = value.__dlpack__(**stream)
    address, code, bits, shape, strides, is_writable = read_dlpack(capsule)
    if code not in _DLPACK_KINDS or bits % 8:
        raise Error(f"it has DLPack's type {code} of {bits} bits, which ropt cannot use")
    dtype = _dtype_named(_DLPACK_KINDS[code].format(bits))
    in_bytes = None if strides is None else tuple(stride * dtype.itemsize for stride in strides)
    return Foreign(capsule, (kind, number), address, dtype, tuple(shape), in_bytes, is_writable)


def view(value: Any, wanted: np.dtype) -> np.ndarray | Foreign:
    """The same memory as an array of NumPy, or of a device. Python's own numbers and lists get the wanted type."""
    if isinstance(value, np.ma.MaskedArray):
        raise Error("it is a masked array, whose mask would be lost")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if isinstance(value, bool | int | float | complex | list | tuple):
        kinds = "biufc"
        given = np.asarray(value)
        kind = "f" if "float" in wanted.name else "i" if "int" in wanted.name else wanted.kind
        fits = given.size == 0 or given.dtype.kind in kinds[: kinds.index(kind.replace("i", "u")) + 1]
        return np.array(value, wanted) if fits else given
    if not hasattr(value, "__dlpack__"):
        return np.asarray(memoryview(value))
    foreign = from_dlpack(value)
    if foreign.device[0] in GPUS:
        return foreign
    return np.empty(foreign.shape, foreign.dtype) if 0 in foreign.shape else np.asarray(foreign).view(foreign.dtype)
