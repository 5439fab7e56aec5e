"""The back end of `torch.compile(module, backend="ropt")`.

AOTAutograd gives graphs of ATen ops without side effects, forward and backward. PyTorch's own exporter turns each into
ONNX, which ropt reads like any other model. So ropt has no rule for any ATen op.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._dynamo.backends.common import aot_autograd

from .._source import CompileWarning, Options, Source
from .graph import CompiledGraph, Unsupported
from .partition import Partitioned

Run = Callable[..., Any]
# The exporter would normalise by the running statistics, even in training.
_DECOMPOSITIONS = get_decompositions([torch.ops.aten._native_batch_norm_legit_functional])
# The exporter has global state.
_compiling = threading.RLock()


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[Any], options: Options | None = None, mode: str | None = None
) -> Run:
    """`options` are those of `ropt.load`, such as `fast_math`. ropt has only one `mode`."""
    chosen = options or {}
    Source.of("", None, "x86", chosen)  # A wrong option should fail now, and not in the first call.

    def compiler(has_weights: bool) -> Callable[..., Run]:
        return lambda graph, _: _on_first_call(graph, has_weights, chosen)

    # In training, the parameters change in each step, so packing them ahead would gain nothing.
    return aot_autograd(inference_compiler=compiler(True), fw_compiler=compiler(False), decompositions=_DECOMPOSITIONS)(
        graph, examples
    )


def _on_first_call(graph: torch.fx.GraphModule, has_weights: bool, options: Options) -> Run:
    """The exporter cannot run inside PyTorch's own compile, and needs real tensors."""
    compiled: list[Run] = []

    def run(arguments: list[Any]) -> Any:
        if not compiled:
            with _compiling:
                compiled.append(compiled[0] if compiled else _compile(graph, arguments, has_weights, options))
        return compiled[0](*arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _compile(graph: torch.fx.GraphModule, arguments: Sequence[Any], has_weights: bool, options: Options) -> Run:
    try:
        return CompiledGraph(graph, arguments, has_weights, options)
    except Unsupported:
        parts = Partitioned(graph, arguments, has_weights, options)
    if parts.left:
        lines = "".join(f"\n  {name}: {reason}" for name, reason in parts.left.items())
        warnings.warn(f"ropt cannot compile these, so they run in PyTorch:{lines}", CompileWarning, stacklevel=2)
    return parts.module
