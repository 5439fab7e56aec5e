"""Ops that the pinned JAX does not emit, beside NumPy and mpmath.

The reference shares the importer, so it cannot check these.
"""

import mpmath
import numpy as np
import pytest

EPSILON = 1e-3
rng = np.random.default_rng(0)


def shape(array):
    return f"f32[{','.join(map(str, array.shape))}]"


def check(ropt, opcode, feature, operands, expected):
    results = ", ".join(map(shape, expected))
    lines = [f"p{n} = {shape(operand)} parameter({n})" for n, operand in enumerate(operands)]
    arguments = ", ".join(f"p{n}" for n in range(len(operands)))
    ty = f"({results})" if len(expected) > 1 else results
    lines.append(f"ROOT y = {ty} {opcode}({arguments}), epsilon={EPSILON}, feature_index={feature}")
    text = "ENTRY e {\n" + "\n".join(lines) + "\n}"
    for got, want in zip(ropt(text, [x.astype("f4") for x in operands], len(expected)), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("feature", [0, 1, 2])
def test_batch_norm(ropt, feature):
    # Far from zero, where E[x²] - E[x]² would lose the variance.
    x, gradient = (rng.standard_normal((4, 5, 6)) + 300).astype("f4").astype("f8"), rng.standard_normal((4, 5, 6))
    scale, offset = rng.standard_normal((2, x.shape[feature]))
    others = tuple(axis for axis in range(3) if axis != feature)

    def normalised(x):
        return (x - x.mean(others, keepdims=True)) / np.sqrt(x.var(others, keepdims=True) + EPSILON)

    y = normalised(x) * np.expand_dims(scale, others) + np.expand_dims(offset, others)
    mean, variance = x.mean(others), x.var(others)
    check(ropt, "batch-norm-training", feature, [x, scale, offset], [y, mean, variance])
    check(ropt, "batch-norm-inference", feature, [x, scale, offset, mean, variance], [y])

    def loss(x):
        return (normalised(x) * np.expand_dims(scale, others) * gradient).sum()

    steps = 1e-5 * np.eye(x.size).reshape(-1, *x.shape)
    by_differences = np.reshape([(loss(x + step) - loss(x - step)) / 2e-5 for step in steps], x.shape)
    expected = [by_differences, (normalised(x) * gradient).sum(others), gradient.sum(others)]
    check(ropt, "batch-norm-grad", feature, [x, scale, mean, variance, gradient], expected)


def gamma_functions(x):
    """log |Γ(x)| and ψ(x). SciPy's ψ has few right digits near the poles."""
    if not np.isfinite(x):
        return abs(x), x if x > 0 else np.nan
    if x <= 0 and x.is_integer():
        return np.inf, np.nan if x < 0 else np.copysign(np.inf, -x)
    with mpmath.workdps(30):
        return float(mpmath.loggamma(x).real), float(mpmath.digamma(x))


@pytest.mark.parametrize("target", ["x86", "hvx", "amdgpu --simulate", "nvptx --simulate"])
@pytest.mark.parametrize(
    "ty, dtype, rtol, atol", [("f16", "f2", 1e-3, 1e-7), ("f32", "f4", 2e-7, 1e-13), ("f64", "f8", 4e-15, 2e-14)]
)
def test_gamma_functions(ropt, target, ty, dtype, rtol, atol):
    limits = np.finfo(dtype)
    edges = [0, 0.5, 1, 1.4616321, 2, 9.999, 10, limits.tiny, limits.max, np.inf, np.nan]
    near_zeros = np.add.outer([1, 2], np.arange(-8, 9) * float(limits.eps)).ravel()
    spread = np.geomspace(float(limits.tiny), float(limits.max) / 2, 200)
    x = np.concatenate([edges, near_zeros, spread, np.arange(1, 1280) / 64]).astype(dtype)
    x = np.concatenate([x, -x])
    array = f"{ty}[{x.size}]"
    text = f"""ENTRY e {{
      x = {array} parameter(0)
      l = {array} custom-call(x), custom_call_target="cpu_lgamma_ffi", api_version=API_VERSION_TYPED_FFI
      d = {array} custom-call(x), custom_call_target="cu_digamma_ffi", backend_config={{}}
      ROOT y = ({array}, {array}) tuple(l, d)
    }}"""
    with np.errstate(over="ignore"):
        expected = np.transpose([gamma_functions(float(number)) for number in x]).astype(dtype)
    for got, want in zip(ropt(text, [x], 2, *f"--target={target}".split()), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
