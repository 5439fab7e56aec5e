"""Attention is one kernel on a GPU, however it is spelt, and gives JAX's results in the simulator."""

import re
import subprocess
import zlib
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROPT
from jax import export, nn
from oracle import compare, integers, normal
from test_attention import by_hand, causal, qkv, scores, segments, weighted

CHIPS = ["nvptx:sm_90", *(f"amdgpu:gfx{chip}" for chip in ["1100", "942", "950", "1200", "1030", "90a"])]


def kinds(text, target, options=""):
    """The mapping of each kernel."""
    passes = f"ropt-gpu-target{{cpu={target.partition(':')[2]} {options}}},ropt-specialize,ropt-prepare,ropt-simplify"
    passes += f",ropt-fuse-attention{{{options}}},ropt-map-kernels"
    command = [ROPT.with_name("ropt-opt"), "-", f"--pass-pipeline={passes}"]
    mapped = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return set(re.findall(r'kind = "(\w+)"', mapped))


def poisoned(q, k, v):
    v[-1, 0, 3], v[50, 1, 2], q[9, 1, 0], k[70, 0, 0] = np.nan, np.inf, np.inf, np.nan
    return q, k, v


def with_logsumexp(q, k, v):
    s = scores(q, k)
    highest = s.max(-1, keepdims=True)
    powers = jnp.exp(s - highest)
    total = powers.sum(-1, keepdims=True)
    return weighted(powers / total, v), jnp.log(total) + highest


def with_an_update_between(q, k, v, at):
    weights = nn.softmax(scores(q, k))
    return weighted(weights, v.at[at].set(q[: len(at)]))


# Some queries are in a segment that has no key.
SEGMENTS = np.sort(integers(5, 70)), np.sort(integers(4, 101))
CASES = {
    "causal": (causal, *qkv(128)),
    "ragged": (causal, *qkv(131, 45)),
    "large_scores": (lambda q, k, v: causal(q * 99, k, v), *[x.round() for x in qkv(90)]),
    "special_values": (causal, *poisoned(*qkv(83))),
    "grouped_heads": (nn.dot_product_attention, normal(2, 33, 4, 24), normal(2, 50, 2, 24), normal(2, 50, 2, 24)),
    "by_hand": (by_hand, *qkv(77, 40), normal(77)),
    "empty_rows_are_nan": (lambda *x: segments(*x, -jnp.inf), *qkv(101, 70), *SEGMENTS),
    "empty_rows_are_means": (lambda *x: segments(*x, -1e30), *qkv(101, 70), *SEGMENTS),
    "empty_rows_are_zero": (
        lambda q, k, v, a, b: weighted(nn.softmax(scores(q, k), where=a[:, None] == b), v),
        *qkv(101, 70),
        *SEGMENTS,
    ),
    "dropout": (lambda q, k, v, m: weighted(nn.softmax(scores(q, k)) * m, v), *qkv(45, 20), normal(2, 20, 45)),
    "with_logsumexp": (with_logsumexp, *poisoned(*qkv(75))),
    "keys_transposed_and_wide_values": (
        lambda q, k, v: nn.softmax(q @ k) @ v,
        *[normal(20, 9), normal(9, 70), normal(70, 150)],
    ),
    "with_an_update_between": (with_an_update_between, *qkv(50), integers(50, 4)),
    "two_layers": (lambda q, k, v: causal(causal(q, k, v), k, q), *qkv(40)),
}


@pytest.mark.parametrize("name", CASES)
def test_case_is_fused_and_matches_jax(ropt, name):
    function, *inputs = CASES[name]
    text, target = jax.jit(function).lower(*inputs).as_text("hlo"), CHIPS[zlib.crc32(name.encode()) % 3]
    assert kinds(text, target) & {"attention", "product"} == {"attention"}
    compare(ropt, text, function, inputs, f"--target={target}", "--simulate")


def in_halves(q, k, v, bias, dtype=jnp.float16):
    """Scores that are multiples of ln(2) have exact weights, and so round alike before and after they are scaled."""
    q, k, v = (x.astype(dtype) for x in (q, k, v))
    s = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type="f4") + bias
    powers = jnp.exp((s := s * np.log(2)) - s.max(-1, keepdims=True))
    sums = jnp.einsum("hqk,hkd->hqd", powers.astype(v.dtype), v, preferred_element_type="f4")
    return sums / powers.sum(-1, keepdims=True)


def whole_numbers(queries, keys, depth, width):
    shapes = [(2, queries, depth), (2, keys, depth), (2, keys, width)]
    return [*(integers(2, *shape, start=-1).astype("f2") for shape in shapes), integers(3, queries, keys).astype("f4")]


@pytest.mark.parametrize("target", CHIPS)
def test_each_matrix_unit_takes_its_own_sums_as_weights(ropt, target):
    for dtype, sizes in [(jnp.float16, (70, 150, 40, 64)), (jnp.bfloat16, (128, 64, 64, 20))]:
        function, inputs = partial(in_halves, dtype=dtype), whole_numbers(*sizes)
        text = jax.jit(function).lower(*inputs).as_text("hlo")
        assert "attention" in kinds(text, target, "fast-math")
        compare(ropt, text, function, inputs, f"--target={target}", "--simulate", "--fast-math")


def test_gfx1100s_machine_code_is_right(ropt, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(ROPT.parents[1] / "emulator"))
    inputs = whole_numbers(70, 150, 64, 64)
    text = jax.jit(in_halves).lower(*inputs).as_text("hlo")
    compare(ropt, text, in_halves, inputs, "--target=amdgpu:gfx1100", "--fast-math")


def test_weights_of_16_bits_are_rounded_as_written_unless_the_rows_are_long():
    for keys, is_fused in [(512, False), (2048, True)]:
        x = jax.ShapeDtypeStruct((4, keys, 8, 64), jnp.bfloat16)
        text = jax.jit(nn.dot_product_attention).lower(x, x, x).as_text()
        assert ("attention" in kinds(text, CHIPS[0])) == is_fused


@pytest.mark.parametrize("target", CHIPS[:2])
def test_open_lengths(ropt, target):
    shapes = export.symbolic_args_specs(whole_numbers(3, 3, 32, 32), ["2, t, 32", "2, s, 32", "2, s, 32", "t, s"])
    text = export.export(jax.jit(in_halves))(*shapes).mlir_module()
    assert "attention" in kinds(text, target, "fast-math")
    for queries, keys in [(1, 1), (130, 67)]:
        inputs = whole_numbers(queries, keys, 32, 32)
        compare(ropt, text, in_halves, inputs, f"--target={target}", "--simulate", "--fast-math")
