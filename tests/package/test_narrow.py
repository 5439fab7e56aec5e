"""Narrow weights and fast arithmetic give JAX's results, and do save the bytes or the operations that they should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import ropt
from jax import lax

rng = np.random.default_rng(0)


def integers(dtype, *shape):
    return rng.integers(jnp.iinfo(dtype).min, int(jnp.iinfo(dtype).max) + 1, shape).astype(dtype)


def floats(dtype, *shape):
    return rng.standard_normal(shape).astype(dtype)


def fields(words, bits):
    shifts = np.arange(0, 8 * words.dtype.itemsize, bits, dtype=words.dtype)
    return (words[..., None] >> shifts) & ((1 << bits) - 1)


def in_groups(numbers, scales):
    return (numbers.reshape(*scales.shape[:2], -1).astype("f4") * scales.astype("f4")).reshape(len(scales), -1)


# For a matrix of n by k: its arrays, the formula that makes floats of them, and the most bits that a weight may take.
FORMATS = {
    "bf16": (lambda n, k: [floats(jnp.bfloat16, n, k)], lambda w: w.astype("f4"), 16),
    "f16, stored transposed": (lambda n, k: [floats("f2", k, n)], lambda w: w.T.astype("f4"), 16),
    "int8 by row": (lambda n, k: [integers("i1", n, k), floats("f4", n, 1)], lambda q, s: q * s, 8.5),
    "int8 by column": (lambda n, k: [integers("i1", n, k), floats("f4", k)], lambda q, s: q * s, 8.5),
    "uint8 with zero points": (
        lambda n, k: [integers("u1", n, k), integers("u1", n, 1), floats("f4", n, 1)],
        lambda q, zero, s: (q.astype("i2") - zero) * s,
        8.5,
    ),
    "int8 in groups": (lambda n, k: [integers("i1", n, k), floats("f2", n, k // 32, 1)], in_groups, 8.5),
    "int8 with repeated scales": (
        lambda n, k: [integers("i1", n, k), floats("f2", n, k // 16)],
        lambda q, s: q * jnp.repeat(s.astype("f4"), 16, 1),
        9,
    ),
    "signed nibbles": (
        lambda n, k: [integers("u1", n, k // 2), floats("f2", n, k // 32, 1)],
        lambda q, s: in_groups(fields(q, 4).astype("i1") - 8, s),
        4.5,
    ),
    "nibbles in words, with offsets": (
        lambda n, k: [integers("u4", n, k // 8), floats("f2", n, k // 32, 1), floats("f2", n, k // 32)],
        lambda q, s, low: in_groups(fields(q, 4), s) + jnp.repeat(low.astype("f4"), 32, 1),
        5,
    ),
    "nibbles of two halves": (
        lambda n, k: [integers("u1", n, k // 32, 16), floats("f2", n, k // 32, 1)],
        lambda q, s: in_groups(fields(q, 4).swapaxes(2, 3).astype("i4") - 3, s),
        4.5,
    ),
    "two bits": (
        lambda n, k: [integers("u1", n, k // 4), floats("f2", n, k // 32, 1)],
        lambda q, s: in_groups(fields(q, 2), s),
        4.5,
    ),
    "signs": (lambda n, k: [integers("i1", n, k)], lambda q: jnp.where(q < 0, -1.5, 2.0), 8),
    "a code book": (lambda n, k: [integers("u1", n, k), floats("f4", 256)], lambda q, book: book[q], 32),
}


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("target, columns, depth", [("x86", 203, 192), ("x86:haswell", 96, 160)])
def test_narrow_weights_give_the_floats_of_their_formula(name, target, columns, depth):
    make, formula, bits = FORMATS[name]
    weights, program = make(columns, depth), jax.jit(lambda weights, x: x @ formula(*weights).T)

    def load(rows):
        text = jax.export.export(program)(weights, jax.ShapeDtypeStruct((rows, depth), "f4")).mlir_module()
        return ropt.load(text.encode(), target, weights=["weights*"])

    model = load(*jax.export.symbolic_shape("rows")).bind(*weights)
    for rows in (1, 3, 50):
        x = floats("f4", rows, depth)
        assert_close(model(x)[0], program(weights, x))
    # The identity picks out the weights themselves, which may differ only by the fusing of a multiply and an add.
    np.testing.assert_allclose(model(np.eye(depth, dtype="f4"))[0].T, formula(*map(jnp.asarray, weights)), 0, 2e-6)

    single = load(1)
    assert_close(single.bind(*weights)(x[:1])[0], program(weights, x[:1]))
    product = max(single.explain()["kernels"], key=lambda kernel: kernel["flops"])
    # Panels are padded, and the other operand and the result count too.
    assert 8 * product["bytes"] <= 1.3 * (bits + 1) * columns * depth


def operations(function, *arrays, **options):
    compiled = ropt.jit(function, **options)
    assert_close(compiled(*arrays), function(*arrays))
    return sum(it["flops"] * len(it["calls"]) for it in compiled.model(*arrays).explain()["kernels"])


@pytest.mark.parametrize(
    "shape, filters, options, saves",
    [
        ((1, 14, 14, 64), 48, {}, True),
        ((3, 10, 8, 50), 70, {"padding": "VALID"}, True),
        ((2, 9, 11, 64), 64, {"padding": [(3, 0), (-1, 2)]}, True),
        ((1, 15, 14, 64), 64, {}, False),
        ((1, 28, 28, 64), 64, {"window_strides": (2, 1)}, False),
        ((1, 14, 14, 64), 64, {"rhs_dilation": (1, 2)}, False),
    ],
)
def test_winograd_needs_fast_math(shape, filters, options, saves):
    def layer(x, w):
        settings = {"window_strides": (1, 1), "padding": "SAME", "dimension_numbers": ("NHWC", "HWIO", "NHWC")}
        return jax.nn.relu(lax.conv_general_dilated(x, w[::-1], **settings | options) + 1)

    arrays = floats("f4", *shape), floats("f4", 3, 3, shape[-1], filters)
    assert (operations(layer, *arrays, fast_math=True) < 0.9 * operations(layer, *arrays)) == saves


@pytest.mark.parametrize("rows, depth, columns", [(40, 64, 96), (17, 101, 35), (9, 6, 8)])
@pytest.mark.parametrize("fast_math", [False, True])
def test_products_of_bf16(rows, depth, columns, fast_math):
    def product(a, b):
        return jnp.matmul(a, b, preferred_element_type="f4")

    a, b = floats(jnp.bfloat16, rows, depth), floats(jnp.bfloat16, depth, columns)
    assert_close(ropt.jit(product, fast_math=fast_math)(a, b), a.astype("f4") @ b.astype("f4"))
    if not fast_math:
        tiny, huge = np.full_like(a, 2.0**-130), np.full_like(b, 2.0**100)
        np.testing.assert_array_equal(
            ropt.jit(product).model(a, b)(tiny, huge)[0], np.full((rows, columns), depth * 2.0**-30)
        )


def test_large_weights_have_a_schedule_for_any_number_of_rows():
    first, second = floats("f4", 384, 1500), floats("f4", 1500, 390)

    def layers(x):
        return jnp.tanh(x @ first / 20) @ second

    model = ropt.jit(layers, open_sizes="rows, _").model(floats("f4", 1, 384))
    for rows in (1, 2, 5, 13, 16, 17, 33, 64, 65, 200):
        x = floats("f4", rows, 384)
        assert_close(model(x)[0], layers(x))


@pytest.mark.parametrize("rows, depth, columns", [(7, 1000, 524), (5, 2500, 1801)])
def test_few_rows_stream_a_large_matrix(rows, depth, columns):
    a, b = floats("f4", rows, depth), floats("f4", depth, columns)
    assert_close(ropt.jit(jnp.matmul)(a, b), a @ b)
