"""`ropt.jit`: JAX functions that ropt compiles, and that JAX can still transform.

`jax.jit` does all that concerns Python: pytrees, static arguments and its cache of traces. The function's body becomes
one primitive, `ropt_call`, which holds it as a jaxpr. JAX lowers that primitive to a call through its foreign function
interface. Each transformation of the primitive is the same primitive again, with the transformed jaxpr, so ropt also
compiles derivatives and batched forms.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, Unpack

import jax
import jax.extend.core

from .._model import Model
from .._source import Options, Source
from . import transforms
from .program import Program, merged, ropt_call, split, type_of

P = ParamSpec("P")
R = TypeVar("R")

transforms.register()


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return () if value is None else (value,) if isinstance(value, int | str) else tuple(value)


def _donated(
    function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], numbers: Any, names: Any
) -> set[int]:
    """The identities of the donated arrays. JAX lets a number stand for a keyword argument, and a name for a
    position."""
    if not _as_tuple(numbers) + _as_tuple(names):
        return set()
    order = list(inspect.signature(function).parameters)
    by_name = dict(zip(order, args, strict=False)) | kwargs
    values = [
        args[at] if at < len(args) else by_name.get(order[at])
        for at in _as_tuple(numbers)
        if at < max(len(args), len(order))
    ]
    return set(map(id, jax.tree.leaves([values, [by_name.get(name) for name in _as_tuple(names)]])))


def jit(
    function: Callable[P, R] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Sequence[str] | None = None,
    open_sizes: Any = None,
    **options: Unpack[Options],
) -> Any:
    """Stands in for `jax.jit`, with ropt as the compiler. It also works under `jax.jit`, `grad`, `vmap` and
    `shard_map`.

    Arrays that the function closes over are weights: they are packed once. A donated argument that has the type of a
    result is updated in place.

    Args:
        static_argnums, static_argnames, donate_argnums, donate_argnames: As for `jax.jit`.
        open_sizes: The shapes of the positional arguments, as `jax.export.symbolic_args_specs` takes them. With
            `("batch, ...", None)`, one compile serves every size of the first argument's first dimension.
        options: Those of `ropt.load`, such as `fast_math` and `threads`.

    Returns:
        The function. Its `model(*args, **kwargs)` gives the `ropt.Model` for such a call, to `explain`, `tune` or
        `save`.
    """
    roles = {"static_argnums": static_argnums, "static_argnames": static_argnames}
    donations = {"donate_argnums": donate_argnums, "donate_argnames": donate_argnames}
    if function is None:
        return lambda function: jit(function, open_sizes=open_sizes, **roles, **donations, **options)  # type: ignore[arg-type]
    Source.of("", None, "x86", options)  # A wrong option should fail now, and not in the first call.
    name = getattr(function, "__name__", "function")
    generals: dict[tuple[Any, ...], Program] = {}

    def trace(args: Any, kwargs: Any) -> tuple[Program, list[Any], Any]:
        leaves, structure = jax.tree.flatten((args, kwargs))
        is_traced = [isinstance(leaf, jax.core.Tracer) for leaf in leaves]
        (operands, statics), shapes = split(is_traced, leaves), []

        def flat(*inputs: Any) -> list[Any]:
            args, kwargs = jax.tree.unflatten(structure, merged(is_traced, inputs, statics))
            results, shape = jax.tree.flatten(function(*args, **kwargs))
            shapes.append(shape)
            return results

        program, captured = Program.trace(name, flat, list(map(type_of, operands)), options)
        donated = _donated(function, args, kwargs, donate_argnums, donate_argnames)
        program.donated = [at for at, operand in enumerate(operands) if id(operand) in donated]
        if open_sizes is not None and operands:
            specs = _open_specs(args, open_sizes, operands)
            key = (structure, *((type(value), value) for value in statics), *map(str, specs))
            if key not in generals or captured:
                generals[key] = Program.trace(name, flat, specs, options)[0]
                generals[key].donated = program.donated
            program.general = generals[key]
        return program, [*operands, *captured], shapes[0]

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        program, operands, shape = trace(args, kwargs)
        return jax.tree.unflatten(shape, program.bind(operands))

    def model(*args: Any, **kwargs: Any) -> Model:
        equations = jitted.trace(*args, **kwargs).jaxpr.eqns
        return next(it for it in equations if it.primitive is ropt_call).params["program"].model

    jitted: Any = jax.jit(call, **roles, **donations)  # type: ignore[call-overload]
    jitted.model = model
    return jitted


def _open_specs(args: Sequence[Any], open_sizes: Any, operands: Sequence[Any]) -> list[jax.ShapeDtypeStruct]:
    """The type of each operand, with symbols where `open_sizes` asks for them."""
    scope, opened = jax.export.SymbolicScope(), {}

    def open_all(shape: str | None, tree: Any) -> None:
        for leaf in jax.tree.leaves(tree):
            if shape is not None and isinstance(leaf, jax.core.Tracer):
                opened[id(leaf)] = type_of(leaf).update(
                    shape=jax.export.symbolic_shape(shape, scope=scope, like=leaf.shape)
                )

    given = tuple(open_sizes) if isinstance(open_sizes, list) else open_sizes
    jax.tree.map(open_all, given, tuple(args), is_leaf=lambda node: node is None)
    return [opened.get(id(operand), type_of(operand)) for operand in operands]
