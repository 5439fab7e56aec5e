"""One graph of ATen ops, compiled through ONNX."""

import contextlib
import copy
import logging
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from .._model import Model
from .._native import Error
from .._source import Options, Source
from .weights import Weights

aten = torch.ops.aten
OPSET = 23
# Their results depend on strides, which neither ONNX nor ropt has.
STRIDED = {aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter}


class Unsupported(Exception):
    """The exporter or ropt refuses a graph."""


def _example(size: int | torch.SymInt) -> int:
    """A size's value in the call that was traced. Unlike `int`, this adds no guard."""
    return size if isinstance(size, int) else size.node.hint or 0


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions from the outermost to the innermost. Callers may rely on it, as `view` does."""
    strides = list(map(_example, tensor.stride()))
    steps = [stride for stride, size in zip(strides, tensor.shape, strict=True) if _example(size) > 1]
    is_plain = 0 in steps or steps == sorted(steps, reverse=True)
    return sorted(range(tensor.ndim), key=lambda dim: 0 if is_plain else -strides[dim])


def _to_numpy(tensor: torch.Tensor) -> Any:
    tensor = tensor.detach().resolve_neg()
    return tensor if tensor.dtype == torch.bfloat16 else tensor.numpy()


def _to_torch(array: np.ndarray) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's complaints are about a program that the user never wrote."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _reason(error: BaseException) -> str:
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).removeprefix("<graph>.onnx").split())[:200]


class _OnTensors(torch.nn.Module):
    """The graph as the exporter wants it: it takes and gives only tensors."""

    def __init__(self, graph: torch.fx.GraphModule, arguments: Sequence[Any]) -> None:
        super().__init__()
        self.graph = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        for node in self.graph.graph.nodes:
            if getattr(node.target, "overloadpacket", None) in STRIDED:
                raise Unsupported("it depends on strides")
            # The inputs will be dense, whatever strides they were traced with.
            if node.target in (aten.view.default, aten._unsafe_view.default):
                node.target = aten.reshape.default
        self.graph.recompile()

        traced = [
            node.meta.get("val", value)
            for node, value in zip(graph.graph.find_nodes(op="placeholder"), arguments, strict=True)
        ]
        if not all(isinstance(value, int) or isinstance(value, torch.Tensor) and value.is_cpu for value in arguments):
            raise Unsupported("it takes something other than sizes and tensors on the CPU")
        # Where each size can be read: the position of a tensor, and a dimension. A size that no tensor has gets one.
        self.tensors = [at for at, value in enumerate(arguments) if isinstance(value, torch.Tensor)]
        self.open_dims = [[dim for dim, size in enumerate(traced[at].shape) if _is_open(size)] for at in self.tensors]
        places = {
            str(traced[at].shape[dim]): (number, dim)
            for number, at in enumerate(self.tensors)
            for dim in self.open_dims[number]
        }
        self.loose_sizes = [at for at, value in enumerate(traced) if _is_open(value) and str(value) not in places]
        for at in self.loose_sizes:
            places[str(traced[at])] = (len(self.open_dims), 0)
            self.open_dims.append([0])
        self.sizes = {at: places[str(value)] for at, value in enumerate(traced) if _is_open(value)}
        self.constants = [None if isinstance(value, torch.Tensor) else value for value in arguments]

        self.results, self.structure = _pytree.tree_flatten(graph.graph.output_node().args[0])
        is_computed = lambda node: isinstance(node, torch.fx.Node) and node.op != "placeholder"  # noqa: E731
        self.computed = {at: node.meta["val"] for at, node in enumerate(self.results) if is_computed(node)}
        if not all(isinstance(value, torch.Tensor | torch.SymInt | int) for value in self.computed.values()):
            raise Unsupported("it gives something other than sizes and tensors")
        self.orders = {
            at: _memory_order(value) for at, value in self.computed.items() if isinstance(value, torch.Tensor)
        }

    def inputs(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        if any(arguments[at] < 0 for at in self.loose_sizes):
            raise Unsupported("it takes a negative integer")
        return [arguments[at] for at in self.tensors] + [torch.empty(arguments[at], 0) for at in self.loose_sizes]

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        values = dict(zip(self.tensors, inputs, strict=False))
        values |= {at: inputs[number].shape[dim] for at, (number, dim) in self.sizes.items()}
        results = _pytree.tree_leaves(
            self.graph(*(values.get(at, constant) for at, constant in enumerate(self.constants)))
        )
        return [
            results[at].permute(self.orders[at])
            if at in self.orders
            else torch.full((), results[at], dtype=torch.int64)
            for at in self.computed
        ]


def _is_open(size: object) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


class CompiledGraph:
    """Is called as the graph is. `arguments` are those of a first call."""

    def __init__(
        self, graph: torch.fx.GraphModule, arguments: Sequence[Any], has_weights: bool, options: Options
    ) -> None:
        self.graph, self.options = graph, options
        self.module = module = _OnTensors(graph, arguments)
        self.positions = {node: at for at, node in enumerate(graph.graph.find_nodes(op="placeholder"))}
        inputs = module.inputs(arguments)
        if not module.computed:
            return
        # A new thread is free of the modes that PyTorch has set for this call, which would confuse the exporter.
        with ThreadPoolExecutor(1) as thread:
            self.onnx = thread.submit(_export, module, inputs).result()
        candidates = [at for at, dims in enumerate(module.open_dims) if has_weights and not dims]
        try:
            self.weights = Weights(self._load, _to_numpy, inputs, candidates)
        except Error as error:
            raise Unsupported(_reason(error)) from error
        # The exporter is wrong for a few ops, mostly in results that only training uses.
        with torch.no_grad():
            got, wanted = map(_pytree.tree_leaves, (self(*arguments), graph(*arguments)))
        if not all(_is_near(got[at], wanted[at]) for at in module.computed):
            raise Unsupported("exported to ONNX, it gives other results than in PyTorch")

    def _load(self, weights: Sequence[int]) -> Model:
        source = Source.of("<graph>.onnx", self.onnx, "x86", {**self.options, "weights": weights})
        model = Model._of(source.compile(), source)
        # The exporter turns some types into others, such as complex numbers into pairs.
        for output, value in zip(model.outputs, self.module.computed.values(), strict=True):
            if isinstance(value, torch.Tensor) and (f"torch.{output.dtype}", len(output.shape)) != (
                str(value.dtype),
                value.ndim,
            ):
                raise Error(f"the exporter makes {output} of a result of {value.dtype} and rank {value.ndim}")
        return model

    def __call__(self, *arguments: Any) -> Any:
        module = self.module
        try:
            inputs = module.inputs(arguments)
        except Unsupported as error:
            warnings.warn(f"a graph runs in PyTorch for this call: {error}", stacklevel=2)
            return self.graph(*arguments)
        outputs: Sequence[np.ndarray] = ()
        if module.computed:
            model, others = self.weights.bound(inputs)
            outputs = model(*map(_to_numpy, others))
        results = [arguments[self.positions[it]] if it in self.positions else it for it in module.results]
        for at, output in zip(module.computed, outputs, strict=True):
            order = module.orders.get(at)
            results[at] = int(output) if order is None else _to_torch(output.transpose(np.argsort(order)))
        return _pytree.tree_unflatten(results, module.structure)


def _is_near(got: torch.Tensor | int, wanted: torch.Tensor | int) -> bool:
    """It allows far more than rounding does, and for a few elements any value, since rounding may decide a
    comparison."""
    if isinstance(got, int) or isinstance(wanted, int):
        return got == wanted
    if got.shape != wanted.shape or not wanted.numel():
        return got.shape == wanted.shape
    tolerance = max(1e-2, 16 * torch.finfo(wanted.dtype).eps) if wanted.is_floating_point() else 0
    got, wanted = got.double(), wanted.double()
    # A result may be all rounding error, as is the gradient of a bias before a normalisation.
    largest = max(float(wanted.nan_to_num(0, 0, 0).abs().max()), 1e-3)
    is_near = torch.isclose(got, wanted, rtol=0, atol=tolerance * largest, equal_nan=True)
    return float(is_near.double().mean()) >= 0.99


def _export(module: _OnTensors, inputs: Sequence[torch.Tensor]) -> bytes:
    # Only the types matter, and the pages of an empty tensor take no memory.
    examples = tuple(torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in inputs)
    shapes = tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for dims in module.open_dims)
    try:
        with _quietly(), torch.no_grad():
            program = torch.export.export(module.eval(), examples, dynamic_shapes=(shapes,) if examples else None)
            exported = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
    except ImportError:
        raise
    except Exception as error:  # The exporter has no one type for what it cannot do.
        raise Unsupported(_reason(error)) from error
    assert exported is not None
    return exported.model_proto.SerializeToString()
