"""Derivatives and batching of `ropt_call`. Each is the same primitive again, on a transformed function."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.extend.core
import numpy as np
from jax.interpreters import ad, batching

from .program import Program, merged, ropt_call, split


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, program: Program) -> tuple[list[Any], list[Any]]:
    """Two calls: one gives the results and the residuals, and the other is linear, so that JAX can transpose it."""
    is_active = [type(tangent) is not ad.Zero and tangent.dtype != jax.dtypes.float0 for tangent in tangents]
    is_inexact = [jax.dtypes.issubdtype(variable.aval.dtype, np.inexact) for variable in program.jaxpr.outvars]
    # Where each residual comes from: its position among the primals and then the saved arrays, or else its value.
    origins: list[Any] = []
    structures = []

    def forward(*inputs: Any) -> list[Any]:
        active, passive = split(is_active, inputs)
        function = lambda *active: split(is_inexact, program(*merged(is_active, active, passive)))  # noqa: E731
        inexact, linear, exact = jax.linearize(function, *active, has_aux=True)
        residuals, structure = jax.tree.flatten(linear)
        known = {id(value): (position, value) for position, value in enumerate(inputs)}
        for value in residuals:
            is_traced = isinstance(value, jax.core.Tracer)
            origins.append(
                known.setdefault(id(value), (len(known), value))[0]
                if is_traced
                else np.asarray(value)
                if np.isscalar(value)
                else value
            )
        structures.append(structure)
        return merged(is_inexact, inexact, exact) + [value for _, value in known.values()][len(inputs) :]

    outputs = program.derived("forward", forward, primals)
    results, available = outputs[: len(is_inexact)], [*primals, *outputs[len(is_inexact) :]]
    used = sorted({origin for origin in origins if isinstance(origin, int)})

    def linear(*inputs: Any) -> list[Any]:
        given = dict(zip(used, inputs, strict=False))
        residuals = [given[origin] if isinstance(origin, int) else origin for origin in origins]
        return jax.tree.unflatten(structures[0], residuals)(*inputs[len(used) :])

    moving = program.derived("linear", linear, [available[at] for at in used] + split(is_active, tangents)[0])
    zeros = [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in split(is_inexact, results)[1]]
    return results, merged(is_inexact, moving, zeros)


def _transpose(cotangents: Sequence[Any], *operands: Any, program: Program) -> list[Any]:
    is_linear = list(map(ad.is_undefined_primal, operands))
    is_given = [type(cotangent) is not ad.Zero for cotangent in cotangents]
    fixed = split(is_linear, operands)[1]

    def transposed(*inputs: Any) -> Sequence[Any]:
        function = lambda *linear: split(is_given, program(*merged(is_linear, linear, inputs)))[0]  # noqa: E731
        return jax.linear_transpose(function, *split(is_linear, program.inputs)[0])(list(inputs[len(fixed) :]))

    if not any(is_given):
        return [None] * len(operands)
    results = program.derived("transpose", transposed, fixed + split(is_given, cotangents)[0])
    return merged(is_linear, results, [None] * len(fixed))


def _batch(
    _axis: Any, operands: Sequence[Any], axes: Sequence[int | None], *, program: Program
) -> tuple[list[Any], list[int | None]]:
    if all(axis is None for axis in axes):
        results = program.bind(operands)
        return results, [None] * len(results)
    results = program.derived("vmap", jax.vmap(program, in_axes=tuple(axes)), operands)
    return results, [0] * len(results)


def register() -> None:
    ad.primitive_jvps[ropt_call] = _jvp
    ad.primitive_transposes[ropt_call] = _transpose
    batching.fancy_primitive_batchers[ropt_call] = _batch
