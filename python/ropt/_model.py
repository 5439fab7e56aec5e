"""Loading a program, and all that can be done with it."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self, Unpack

import numpy as np

from . import _arrays, _device
from ._arrays import Foreign
from ._native import Caller, Error, Kernel
from ._source import Options, PathLike, Source

_MAX_LISTED = 8


class Parameter(NamedTuple):
    """An input or an output of a model."""

    name: str | None
    dtype: np.dtype
    # An open size is a name or a formula, such as "n + 1".
    shape: tuple[int | str, ...]
    is_weight: bool
    # For state, the position of the output that updates it.
    updated_by: int | None

    def __str__(self) -> str:
        return (f"{self.name}: " if self.name else "") + _show(self.dtype, self.shape)


def _show(dtype: np.dtype, shape: Sequence[int | str]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def _listed(items: Sequence[object]) -> str:
    more = [f"and {len(items) - _MAX_LISTED} more"] * (len(items) > _MAX_LISTED)
    return ", ".join([*map(str, items[:_MAX_LISTED]), *more]) or "none"


def _parameter(name: str | None, element: str, dims: list[str], is_weight: bool, updated_by: int | None) -> Parameter:
    shape = tuple(int(size) if size.isdigit() else size for size in dims)
    return Parameter(name, _arrays.dtype_of(element), shape, is_weight, updated_by)


def load(source: PathLike | bytes, target: str = "x86", **options: Unpack[Options]) -> "Model":
    """Compiles a program once, for all of its open sizes. A program that ropt refuses raises `ropt.Error`.

    Args:
        source: The path of an ONNX, StableHLO, HLO, MLIR or LLVM IR file, or the bytes of one.
        target: `x86` for this machine, or another such as `x86:haswell`, `nvptx:sm_90` or `amdgpu:gfx1100`.
        threads: The number of threads. Without it, the cores that the process may use.
        fast_math: Allows rewrites that can change a float result.
        strict_math: Reorders no float sum, and fuses no multiply with an add.
        entry: The function to compile. Without it, `main` or the only public one.
        shapes: The shape of each argument, such as `"f32[2,3]"`, to fix sizes that the source leaves open.
        sizes: The range, typical value or only value of open sizes, such as `{"t": "1..4096~128", "batch": 1}`.
        weights: The arguments for `Model.bind`: positions, ranges such as `"2..5"`, or names in which `*` is any text.
        libraries: Libraries or object files with the C functions for the program's custom calls.
        schedules: A file from `Model.tune`.
        reference: Uses plain loops and no optimisation, as a check on the usual code.
        simulate: Runs another target's code on this machine.
        remarks: Also gives a `CompileWarning` for each thing that could not be optimised.
        arguments, global_size, local_size, link: For LLVM IR, as the command's `--arg` and the flags of those names.
        cache: Whether to use the cache of compiled kernels. The default is true.
        progress: Whether a long compile shows its progress. The default is to do so on a terminal or in a notebook.
    """
    file, contents = ("<bytes>", source) if isinstance(source, bytes) else (os.path.abspath(source), None)
    described = Source.of(file, contents, target, options)
    return Model._of(described.compile(), described)


class Model(Caller):
    """A compiled program, from `ropt.load`. Any number of threads may call it at once.

    `model(*arrays, **named_arrays)` returns a tuple with a new NumPy array for each output, and writes no input. An
    input may be anything with DLPack or the buffer protocol, and is copied only if it is not dense and row-major. Its
    type must be the parameter's. If the inputs are on a GPU, so are the outputs, as arrays of the first input's
    library.

    Attributes:
        inputs, outputs: The name, type, shape and role of each array.
        sizes: The values that each open size may have.
    """

    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    sizes: Mapping[str, range]
    _kernel: Kernel
    _source: Source

    @classmethod
    def _of(cls, kernel: Kernel, source: Source) -> Self:
        inputs, outputs = (tuple(_parameter(*fields) for fields in group) for group in kernel.parameters())
        model = cls(kernel, [it.dtype for it in inputs], [it.dtype for it in outputs])
        model.inputs, model.outputs, model._kernel, model._source = inputs, outputs, kernel, source
        model.sizes = {name: range(least, greatest + 1) for name, least, greatest in kernel.sizes()}
        return model

    def __repr__(self) -> str:
        return f"<ropt.Model ({_listed(self.inputs)}) -> ({_listed(self.outputs)})>"

    def bind(self, /, *arrays: Any, **named: Any) -> Self:
        """Takes the weights, and returns a model that takes only the other inputs.

        All that depends on the weights alone is computed now, so later changes to the arrays have no effect. An ONNX
        model's initialisers are bound already. Other arguments become weights through `ropt.load(..., weights=...)`.
        """
        positions = [position for position, it in enumerate(self.inputs) if it.is_weight]
        weights = [
            self._view(at, value) for at, value in zip(positions, self._arrange(positions, arrays, named), strict=True)
        ]
        return self._of(self._bind(self._on_host(positions, weights)), self._source)

    def update(self, /, *arrays: Any, **named: Any) -> tuple[Any, ...]:
        """Calls the model, writes its new state over the old, and returns only the other outputs.

        An input is state if it has `updated_by`. Its array must be dense and writable, and is undefined after an error.
        """
        state = {it.updated_by for it in self.inputs}
        return self._call(arrays, named, state - {None})

    def save(self, path: PathLike, name: str = "ropt_main") -> None:
        """Writes a library with the C function `name`, and its header beside it with the extension `.h`.

        A path that ends in `.o` gets an object file. The library has an ONNX model's initialisers, but no array that
        was given to `bind`. The source is read again.
        """
        form = "obj" if Path(path).suffix == ".o" else "so"
        self._source.execute(
            "compile", f"--emit={form}", f"--name={name}", f"--output={os.path.abspath(path)}", "--header"
        )

    def explain(self, path: PathLike | None = None, measure: bool = False) -> dict[str, Any] | None:
        """Reports what the compiler did, and why: as a page at `path`, or without one as a dictionary.

        With `measure`, each kernel is also timed and compared with this machine's roofline.
        """
        flags = ["--measure"] * measure
        if path is not None:
            self._source.execute("explain", *flags, f"--output={os.path.abspath(path)}")
            return None
        with tempfile.TemporaryDirectory() as folder:
            self._source.execute("explain", *flags, "--json", f"--output={folder}/report.json")
            return json.loads(Path(folder, "report.json").read_bytes())

    def tune(self, path: PathLike, seconds: float = 30) -> Self:
        """Times other schedules for the slowest kernels, writes the faster ones to `path`, and returns a model with
        them.

        `ropt.load(..., schedules=path)` gives that model again. Weights that were given to `bind` must be bound anew.
        """
        self._source.with_schedules(None).execute("tune", f"--seconds={seconds}", f"--output={os.path.abspath(path)}")
        source = self._source.with_schedules(path)
        return self._of(source.compile(), source)

    def _convert_and_call(self, /, *arrays: Any, **named: Any) -> tuple[Any, ...]:
        """The native `__call__` hands over each call whose arrays are not ready for the kernel."""
        return self._call(arrays, named, set())

    def _call(self, arrays: Sequence[Any], named: Mapping[str, Any], updated: set[int | None]) -> tuple[Any, ...]:
        positions = range(len(self.inputs))
        values = self._arrange(positions, arrays, named)
        views = [self._view(position, value) for position, value in enumerate(values)]
        state = {it.updated_by: at for at, it in enumerate(self.inputs) if it.updated_by is not None and updated}
        on_device = [view for view in views if isinstance(view, Foreign)]
        if not on_device:
            for at in state.values():
                if isinstance(values[at], int | float | list | tuple | np.generic) or not _is_writable(views[at]):
                    raise Error(
                        f"{self._title(at)} is updated in place, so it must be a dense array that can be written"
                    )
            outputs = self._run(tuple(self._on_host(positions, views)), bool(updated))
            return tuple(output for position, output in enumerate(outputs) if position not in updated)
        for at, view in enumerate(views):
            if not isinstance(view, Foreign) or view.device != on_device[0].device:
                raise Error(f"{self._title(at)} is not on the same device as the other arrays")
            if not view.is_dense or (at in state.values() and not view.is_writable):
                raise Error(
                    f"{self._title(at)} is on a GPU, so it must be dense and row-major, and writable if it is updated"
                )
        dtypes, written = [it.dtype for it in self.outputs], {output: on_device[at] for output, at in state.items()}
        return _device.call(self._kernel, self._source.family, values[0], on_device, dtypes, written)

    def _title(self, position: int) -> str:
        name = self.inputs[position].name
        return f"input {position}" + (f" ({name})" if name else "")

    def _arrange(self, positions: Sequence[int], arrays: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The values for the inputs at these positions."""

        def refusal(problem: str) -> Error:
            return Error(f"{problem}; the call takes {_listed([self.inputs[at] for at in positions])}")

        if len(arrays) > len(positions):
            raise refusal(f"{len(arrays)} arrays are too many")
        values = dict(zip(positions, arrays, strict=False))
        exact = {self.inputs[at].name: at for at in positions} if named else {}
        for name, value in named.items():
            position = exact[name] if name in exact else self._kernel.find(name)
            if position is None or position not in positions:
                raise refusal(f"{name!r} does not name one input")
            if position in values:
                raise refusal(f"there are two arrays for {self._title(position)}")
            values[position] = value
        if len(values) < len(positions):
            raise refusal(f"there is no array for {_listed([self._title(at) for at in positions if at not in values])}")
        return [values[at] for at in positions]

    def _view(self, position: int, value: Any) -> np.ndarray | Foreign:
        wanted = self.inputs[position]
        try:
            view = _arrays.view(value, wanted.dtype)
        except (Error, TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
            raise Error(f"{self._title(position)} cannot be used as an array: {error}") from error
        if view.dtype != wanted.dtype:
            own, given = _show(wanted.dtype, wanted.shape), _show(view.dtype, view.shape)
            raise Error(f"{self._title(position)} must be {own}, but is {given}")
        return view

    def _on_host(self, positions: Sequence[int], views: Sequence[np.ndarray | Foreign]) -> list[np.ndarray]:
        arrays = []
        for position, view in zip(positions, views, strict=True):
            if isinstance(view, Foreign):
                raise Error(f"{self._title(position)} is a weight, so it must be in host memory")
            arrays.append(view if view.flags.c_contiguous and view.flags.aligned else view.copy())
        return arrays


def _is_writable(view: np.ndarray | Foreign) -> bool:
    return isinstance(view, np.ndarray) and view.flags.carray
