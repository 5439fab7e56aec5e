"""Sums that a long softmax weights take linear memory however they are spelt, and give JAX's results."""

import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROPT
from jax import export, nn
from oracle import compare, integers, normal

LENGTH = 1400
# A row without a mask is cut into blocks on every machine only if it is this long.
UNMASKED = 2100


def scores(q, k):
    return jnp.einsum("qhd,khd->hqk", q, k) / 4


def weighted(weights, v):
    return jnp.einsum("hqk,khd->qhd", weights, v)


def causal(q, k, v, fill=-jnp.inf):
    return weighted(nn.softmax(jnp.where(jnp.tri(q.shape[0], k.shape[0], dtype=bool), scores(q, k), fill)), v)


def by_hand(q, k, v, bias):
    s = 30 * jnp.tanh(scores(q, k)) + bias
    powers = jnp.exp(s - s.max(-1, keepdims=True))
    return weighted(powers, v) / powers.sum(-1).T[..., None]


def segments(q, k, v, of_queries, of_keys, fill):
    return weighted(nn.softmax(jnp.where(of_queries[:, None] != of_keys, fill, scores(q, k))), v)


def qkv(length=LENGTH, queries=None):
    return normal(queries or length, 2, 16), normal(length, 2, 16), normal(length, 2, 16)


def poisoned(q, k, v):
    v[-1, 0, 3], v[700, 1, 2], q[9, 1, 0] = np.nan, np.inf, np.inf
    return q, k, v


# Some queries are in a segment that has no key.
SEGMENTS = np.sort(integers(5, 600)), np.sort(integers(4, 1301))
CASES = {
    "causal": (causal, *qkv()),
    "ragged": (causal, *qkv(1283, 301)),
    "large_scores": (lambda q, k, v: causal(q * 99, k, v), *[x.round() for x in qkv()]),
    "special_values": (causal, *poisoned(*qkv(1283))),
    "grouped_window": (
        lambda q, k, v: nn.dot_product_attention(q[None], k[None, :, :1], v[None, :, :1], local_window_size=(300, 0)),
        *qkv(),
    ),
    "by_hand": (by_hand, *qkv(UNMASKED, LENGTH), normal(UNMASKED)),
    "empty_rows_are_nan": (lambda *x: segments(*x, -jnp.inf), *qkv(1301, 600), *SEGMENTS),
    "empty_rows_are_means": (lambda *x: segments(*x, -1e30), *qkv(1301, 600), *SEGMENTS),
    "empty_rows_are_zero": (
        lambda q, k, v, a, b: weighted(nn.softmax(scores(q, k), where=a[:, None] == b), v),
        *qkv(1301, 600),
        *SEGMENTS,
    ),
    "logsumexp": (lambda q, k: nn.logsumexp(scores(q, k), -1), *qkv(UNMASKED, LENGTH)[:2]),
    "two_layers": (lambda q, k, v: causal(causal(q, k, v), k, q), *qkv()),
}


def workspace(text):
    lowered = subprocess.run(
        [ROPT, "compile", "-", "--emit=mlir", "--threads=2"], input=text, text=True, capture_output=True
    )
    return sum(int(size) for size in re.findall(r"(?:shared|per_worker) = (\d+)", lowered.stdout))


def is_blocked(text):
    pipeline = "--pass-pipeline=builtin.module(ropt-x86-target,ropt-specialize,ropt-prepare,ropt-simplify)"
    done = subprocess.run([ROPT.with_name("ropt-opt"), "-", pipeline], input=text, text=True, capture_output=True)
    return "ropt.offset" in done.stdout


@pytest.mark.parametrize("name", CASES)
def test_case_takes_linear_memory_and_matches_jax(ropt, name):
    function, *inputs = CASES[name]
    text = jax.jit(function).lower(*inputs).as_text("hlo")
    assert 0 < workspace(text) < 3 << 20 and is_blocked(text)
    compare(ropt, text, function, inputs)


def test_unmasked_rows_that_fit_in_cache_stay_whole_and_take_little_memory(ropt):
    inputs = *qkv(), normal(LENGTH)
    text = jax.jit(by_hand).lower(*inputs).as_text("hlo")
    assert 0 < workspace(text) < 3 << 20 and not is_blocked(text)
    compare(ropt, text, by_hand, inputs)


def test_weights_that_are_a_result_stay_whole(ropt):
    def function(q, k, v):
        weights = nn.softmax(scores(q, k))
        return weighted(weights, v), weights

    inputs = qkv(queries=300)
    compare(ropt, jax.jit(function).lower(*inputs).as_text("hlo"), function, inputs)


def test_an_open_length_is_cut_at_run_time(ropt):
    text = export.export(jax.jit(causal))(*export.symbolic_args_specs(qkv(), "t, 2, 16")).mlir_module()
    for length in (1, 7, 256, 515):
        compare(ropt, text, causal, qkv(length), "--size=t=1..8192~2048")


def test_eight_thousand_tokens_need_under_16_megabytes():
    x = jax.ShapeDtypeStruct((1, 8192, 4, 64), "f4")
    for is_causal in (False, True):
        text = (
            jax.jit(nn.dot_product_attention, static_argnames="is_causal").lower(x, x, x, is_causal=is_causal).as_text()
        )
        assert 0 < workspace(text) < 16e6
