"""The primitive `ropt_call`: its traced function, its types, and its lowering to a call of a kernel."""

import contextvars
import functools
import hashlib
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import mlir

from .._model import Model
from .._native import Error, XlaTarget, xla_handler
from .._source import Options, Source

Flat = Callable[..., Sequence[Any]]

TARGET = "ropt_call"
# A closed-over array with more elements is a weight, and one with fewer is a constant.
MAX_CONSTANT_ELEMENTS = 64

jax.ffi.register_ffi_target(TARGET, xla_handler(), platform="cpu")
ropt_call = jax.extend.core.Primitive(TARGET)
ropt_call.multiple_results = True

# One function from `ropt.jit` may call another, which then becomes part of the same program.
_is_lowering_for_ropt = contextvars.ContextVar("is_lowering_for_ropt", default=False)
_retired: list[XlaTarget] = []
# Equal programs share a compile, for as long as anything uses it.
_compiled: weakref.WeakValueDictionary[tuple[Any, ...], Model] = weakref.WeakValueDictionary()


def _is_key(value: Any) -> bool:
    return jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _raw(value: Any) -> Any:
    """A kernel sees a random key as its integers."""
    return jax.random.key_data(value) if _is_key(value) else value


def _typed(raw: Any, like: Any) -> Any:
    return jax.random.wrap_key_data(raw, impl=like.dtype._impl) if _is_key(like) else raw


def type_of(value: Any) -> jax.ShapeDtypeStruct:
    """The type of a value, without its place on a mesh."""
    aval = value if isinstance(value, jax.core.ShapedArray) else jax.typeof(value)
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _outside_mesh() -> Any:
    """Under `shard_map`, ropt compiles the work of one device as a program of its own."""
    return jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ()))


def merged(mask: Sequence[bool], chosen: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    sources = {True: iter(chosen), False: iter(others)}
    return [next(sources[is_chosen]) for is_chosen in mask]


def split(mask: Sequence[bool], values: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    pairs = list(zip(mask, values, strict=True))
    return [value for is_chosen, value in pairs if is_chosen], [value for is_chosen, value in pairs if not is_chosen]


@dataclass(eq=False)
class Program:
    """A traced function of flat arrays."""

    name: str
    jaxpr: Any
    # Which of the jaxpr's constants are tracers of an outer transformation. Those become the last inputs.
    is_captured: list[bool]
    constants: list[Any]
    inputs: list[jax.ShapeDtypeStruct]
    options: Options
    donated: Sequence[int] = ()
    # The same function at open sizes, which is compiled in place of this one.
    general: "Program | None" = None

    @staticmethod
    def trace(name: str, function: Flat, inputs: Sequence[Any], options: Options) -> tuple["Program", list[Any]]:
        """Also returns the tracers that the function closes over."""
        with _outside_mesh():
            closed = jax.make_jaxpr(function)(*inputs)
        if closed.effects:
            raise Error(f"{name} has side effects, which ropt cannot compile: {', '.join(map(str, closed.effects))}")
        is_captured = [isinstance(value, jax.core.Tracer) for value in closed.consts]
        captured, constants = split(is_captured, closed.consts)
        return Program(
            name, closed.jaxpr, is_captured, constants, [*inputs, *map(type_of, captured)], options
        ), captured

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *inputs: Any, constants: Sequence[Any] | None = None) -> list[Any]:
        own = len(self.jaxpr.invars)
        closed_over = merged(self.is_captured, inputs[own:], self.constants if constants is None else constants)
        return jax.core.eval_jaxpr(self.jaxpr, closed_over, *inputs[:own])

    def derived(self, prefix: str, function: Flat, operands: Sequence[Any]) -> list[Any]:
        """Calls another function through ropt, with this one's options."""
        program, captured = Program.trace(
            f"{prefix}({self.name})", function, list(map(type_of, operands)), self.options
        )
        return program.bind([*operands, *captured])

    def bind(self, operands: Sequence[Any]) -> list[Any]:
        # Under `shard_map`, each result varies over the axes that any operand does.
        axes = [_varying_axes(jax.typeof(operand)) for operand in operands]
        missing = [tuple(sorted(frozenset().union(*axes) - own)) for own in axes]
        operands = [
            jax.lax.pcast(x, more, to="varying") if more else x for x, more in zip(operands, missing, strict=True)
        ]
        return ropt_call.bind(*operands, program=self)

    @functools.cached_property
    def model(self) -> Model:
        if self.general is not None:
            return self.general.model
        is_weight = [np.size(value) > MAX_CONSTANT_ELEMENTS and not _is_key(value) for value in self.constants]
        weights, small = split(is_weight, self.constants)
        count = len(self.inputs)

        def main(*arrays: Any) -> list[Any]:
            inputs = map(_typed, arrays[:count], self.inputs)
            return list(map(_raw, self(*inputs, constants=merged(is_weight, arrays[count:], small))))

        with _outside_mesh():
            specs = [jax.eval_shape(_raw, spec) for spec in self.inputs] + list(map(type_of, weights))
            jitted = jax.jit(main, keep_unused=True, donate_argnums=self.donated)
            text = contextvars.copy_context().run(_stablehlo, jitted, specs)
        options: Options = {**self.options, "weights": [f"{count}.."] * bool(weights)}
        source = Source.of(f"<{self.name}>", text.encode(), "x86", options)
        key = (hashlib.sha256(text.encode()).digest(), source.flags)
        self._unbound = _compiled.get(key) or _compiled.setdefault(key, Model._of(source.compile(), source))
        return self._unbound.bind(*map(np.asarray, weights))

    @functools.cached_property
    def target(self) -> XlaTarget:
        _free_retired_targets()
        target = XlaTarget(self.model._kernel)
        weakref.finalize(self, _retired.append, target)
        return target


def _free_retired_targets() -> None:
    """JAX dispatches ahead, and drops a computation while calls of it still wait to run. So a kernel outlives its
    program until no call is pending. With several devices that cannot be known, since others may wait for a call's
    collectives."""
    count = len(_retired)
    if count and jax.device_count() == 1 and all(array.is_ready() for array in jax.live_arrays()):
        del _retired[:count]


def _stablehlo(jitted: Any, specs: Sequence[Any]) -> str:
    _is_lowering_for_ropt.set(True)
    if any(jax.export.is_symbolic_dim(size) for spec in specs for size in spec.shape):
        return jax.export.export(jitted, platforms=["cpu"])(*specs).mlir_module()
    return jitted.trace(*specs).lower(lowering_platforms=("cpu",)).as_text()


def _varying_axes(aval: Any) -> frozenset[Any]:
    return frozenset(aval.manual_axis_type.varying)


@ropt_call.def_abstract_eval
def _result_types(*operands: Any, program: Program) -> list[Any]:
    results = [variable.aval for variable in program.jaxpr.outvars]
    if not operands:
        return results
    first = operands[0]
    return [
        first.update(
            shape=it.shape,
            dtype=it.dtype,
            weak_type=it.weak_type,
            sharding=first.sharding.update(spec=jax.P(*[None] * it.ndim)),
        )
        for it in results
    ]


@ropt_call.def_impl
def _call_kernel(*operands: Any, program: Program) -> list[Any]:
    results = [type_of(variable.aval) for variable in program.jaxpr.outvars]
    if not results:
        return []
    state = {at: it.updated_by for at, it in enumerate(program.model.inputs) if it.updated_by is not None}
    call = jax.ffi.ffi_call(TARGET, [jax.eval_shape(_raw, it) for it in results], input_output_aliases=state)
    return list(map(_typed, call(*map(_raw, operands), kernel=np.int64(program.target.number)), results))


def _lower(context: Any, *operands: Any, program: Program) -> Any:
    if _is_lowering_for_ropt.get():
        return mlir.lower_fun(program, multiple_results=True)(context, *operands)
    if set(context.module_context.platforms) != {"cpu"}:
        raise Error("ropt.jit runs on JAX's CPU backend; for a GPU, use ropt.load on the function's StableHLO")
    context.module_context.add_keepalive(program)
    return mlir.lower_fun(_call_kernel, multiple_results=True)(context, *operands, program=program)


mlir.register_lowering(ropt_call, _lower)
