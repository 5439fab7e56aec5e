"""Long scatters and sorts are parallel on a GPU, and give the same results as in order."""

import re
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROPT
from jax import export, lax
from oracle import compare, integers, normal

SIMULATED = "--target=nvptx:sm_90", "--simulate"


def has_a_single_thread(text):
    command = [ROPT, "compile", "-", "--target=nvptx", "--emit=asm", "-o", "-"]
    code = subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout
    return "1" in re.findall(r"\.(?:max|req)ntid (\d+)", code)


def overwrite(x, at, y):
    return x.at[at].set(y)


# Some indices are outside, and many are repeated.
CASES = {
    "last_wins": (overwrite, normal(900), integers(1000, 1500, start=-1000), normal(1500)),
    "sum": (lambda x, at, y: x.at[at].add(y), normal(3000), integers(3100, 30, 40), normal(30, 40)),
    "points": (
        lambda x, i, j, y: x.at[i, j].multiply(y),
        *[normal(30, 50), integers(33, 1024), integers(55, 1024), normal(1024)],
    ),
    "rows": (overwrite, normal(400, 5), integers(410, 700), normal(700, 5)),
    "batch": (jax.vmap(overwrite), normal(3, 500), integers(510, 3, 801), normal(3, 801)),
    "sorted_rows": (lambda x: (jnp.argsort(x, 0), lax.top_k(x.T, 100)), integers(40, 257, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_case_is_parallel_and_matches_jax(ropt, name):
    function, *inputs = CASES[name]
    text = jax.jit(function).lower(*inputs).as_text("hlo")
    assert not has_a_single_thread(text)
    compare(ropt, text, function, inputs, *SIMULATED)


def test_a_list_of_open_length(ropt):
    shapes = export.symbolic_args_specs([normal(2), integers(2, 3), normal(3)], ["m", "n", "n"])
    text = export.export(jax.jit(overwrite))(*shapes).mlir_module()
    for size, count in [(1, 1), (50, 130)]:
        inputs = normal(size), integers(size + 2, count), normal(count)
        compare(ropt, text, overwrite, inputs, *SIMULATED, "--size=n=~100000", "--size=m=~100000")


def test_a_short_list_is_not_sorted():
    assert has_a_single_thread(jax.jit(overwrite).lower(np.zeros(900), integers(9, 50), normal(50)).as_text())
