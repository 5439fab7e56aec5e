"""Whole JAX programs give JAX's own results."""

import itertools
import re

import jax
import numpy as np
import pytest
from programs import PROGRAMS


def draw(signature):
    rng = np.random.default_rng(0)
    for dims, end in re.findall(r"\[(.*?)\](?:<(\d+))?", signature):
        shape = [int(size) for size in dims.split(",") if size]
        yield rng.integers(int(end), size=shape, dtype=np.int32) if end else rng.standard_normal(shape, np.float32)


def assert_close(got, want, message=""):
    assert (got.shape, got.dtype) == (want.shape, want.dtype), message
    if want.dtype.kind == "f":
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5 * largest, err_msg=message)
    else:
        np.testing.assert_array_equal(got, want, err_msg=message)


GPUS = ["amdgpu:gfx1100", "amdgpu:gfx942", "nvptx:sm_90"]


@pytest.mark.parametrize("name, gpu", list(zip(PROGRAMS, itertools.cycle(GPUS))))
def test_program_matches_jax(ropt, name, gpu):
    function, signature = PROGRAMS[name]
    inputs, compiled = list(draw(signature)), jax.jit(function, keep_unused=True)
    expected = jax.tree.leaves(compiled(*inputs))
    text = compiled.lower(*inputs).as_text("hlo")
    for flags in (["--target=x86"], [f"--target={gpu}", "--simulate"]):
        for got, want in zip(ropt(text, inputs, len(expected), *flags), expected, strict=True):
            assert_close(got, np.asarray(want), flags[0])


@pytest.mark.parametrize("name", ["attention_gradient", "lstm_gradient", "argsort", "rotary_embedding", "k_means"])
def test_xlas_optimised_dump_matches_jax(ropt, name):
    """After XLA's own passes, a module has fusions, layouts, bitcasts, metadata and debug tables."""
    function, signature = PROGRAMS[name]
    inputs = list(draw(signature))
    compiled = jax.jit(function).lower(*inputs).compile()
    expected = jax.tree.leaves(compiled(*inputs))
    assert "fusion(" in compiled.as_text()
    for got, want in zip(ropt(compiled.as_text(), inputs, len(expected)), expected, strict=True):
        assert_close(got, np.asarray(want))


@pytest.fixture
def embedded_constants():
    option = "jax_embedded_constants_max_bytes"
    before = jax.config.values[option]
    jax.config.update(option, -1)
    yield
    jax.config.update(option, before)


@pytest.mark.usefixtures("embedded_constants")
def test_a_large_constant_can_be_printed_whole(ropt):
    weights, x = np.arange(600, dtype=np.float32).reshape(20, 30) / 7, np.ones((2, 20), np.float32)
    lowered = jax.jit(lambda x: x @ weights).lower(x)
    with pytest.raises(AssertionError, match=r'print it whole: in JAX, with `lowered.as_text\("hlo"\)`'):
        ropt(lowered.compiler_ir("hlo").as_hlo_text(), [x], 1)
    assert_close(ropt(lowered.as_text("hlo"), [x], 1)[0], x @ weights)


def test_there_are_at_least_fifty_programs():
    assert len(PROGRAMS) >= 50
