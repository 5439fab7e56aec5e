"""A graph that ropt refuses as a whole, split into the runs of ops that it takes and those left to PyTorch."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.passes.split_module import split_module

from .._source import Options
from .graph import CompiledGraph, Unsupported


def _alone(node: Node, graph: GraphModule) -> GraphModule:
    """A graph with only this op, at the sizes of the call."""
    single = torch.fx.Graph()
    inputs = {it: single.placeholder(it.name) for it in node.all_input_nodes}
    copy, value = single.node_copy(node, inputs.__getitem__), node.meta["val"]
    results = [copy]
    if isinstance(value, list | tuple):
        results = [single.call_function(operator.getitem, (copy, user.args[1])) for user in node.users]
        for result, user in zip(results, node.users, strict=True):
            result.meta["val"] = user.meta["val"]
    single.output(results)
    return GraphModule(graph, single)


class _Prober(torch.fx.Interpreter):
    """Runs the graph in PyTorch, and tries to compile one op of each kind."""

    def __init__(self, graph: GraphModule, options: Options) -> None:
        super().__init__(graph)
        self.whole, self.options = graph, options
        self.verdicts: dict[object, str | None] = {}
        self.reasons: dict[Node, str] = {}

    def run_node(self, node: Node) -> Any:
        if isinstance(node.target, torch._ops.OperatorBase):
            arguments = [self.env[it] for it in node.all_input_nodes]
            kind = (node.target, *(getattr(it, "dtype", None) for it in [*arguments, node.meta.get("val")]))
            if kind not in self.verdicts:
                self.verdicts[kind] = self.refusal(node, arguments)
            if reason := self.verdicts[kind]:
                self.reasons[node] = reason
        return super().run_node(node)

    def refusal(self, node: Node, arguments: Sequence[Any]) -> str | None:
        if node.meta.get("val") is None:
            return None
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and "attention" not in node.name:
            return "it draws on PyTorch's random numbers"
        try:
            CompiledGraph(_alone(node, self.whole), arguments, False, self.options)
        except Unsupported as error:
            return str(error)
        return None


class _PartCompiler(torch.fx.Interpreter):
    """Runs the split graph in PyTorch, and compiles each chosen part for the arguments that it gets."""

    def __init__(self, module: GraphModule, chosen: set[str], has_weights: bool, options: Options) -> None:
        super().__init__(module)
        self.chosen, self.has_weights, self.options = chosen, has_weights, options
        self.compiled: dict[str, CompiledGraph] = {}
        self.left: dict[str, str] = {}

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        part = self.fetch_attr(target)
        names = dict.fromkeys(
            str(it.target) for it in part.graph.nodes if isinstance(it.target, torch._ops.OperatorBase)
        )
        try:
            if target in self.chosen and names:
                self.compiled[target] = CompiledGraph(part, args, self.has_weights, self.options)
        except Unsupported as error:
            self.left[", ".join(names)] = str(error)
        return part(*args)


class Partitioned:
    """`module` is called as the graph is. `left` has the ops that run in PyTorch, each with the reason."""

    def __init__(self, graph: GraphModule, arguments: Sequence[Any], has_weights: bool, options: Options) -> None:
        # The trial runs must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            prober = _Prober(graph, options)
            prober.run(*arguments)

            def is_taken(node: Node) -> bool:
                return (node.args[0] if node.target is operator.getitem else node) not in prober.reasons

            ops = [node for node in graph.graph.nodes if node.op not in ("placeholder", "output", "get_attr")]
            runs = [(taken, list(nodes)) for taken, nodes in itertools.groupby(ops, is_taken)]
            numbers = {node: number for number, (_, nodes) in enumerate(runs) for node in nodes}
            # The items of a tuple go with the op that makes it.
            numbers |= {node: numbers[node.args[0]] for node in ops if node.target is operator.getitem}
            self.module = split_module(graph, graph, numbers.__getitem__, keep_original_order=True)
            chosen = {f"submod_{number}" for number, (taken, _) in enumerate(runs) if taken}
            compiler = _PartCompiler(self.module, chosen, has_weights, options)
            compiler.run(*arguments)
        for name, part in compiler.compiled.items():
            delattr(self.module, name)
            setattr(self.module, name, part)
        self.left = {str(node.target): reason for node, reason in prober.reasons.items()} | compiler.left
