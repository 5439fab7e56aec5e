"""`ropt.jit` gives what `jax.jit` does, alone and under JAX's transformations."""

import re
import socket
import subprocess
import sys

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import ropt

rng = np.random.default_rng(0)
W, X = (jnp.asarray(rng.standard_normal(shape, np.float32) / 4) for shape in [(32, 16), (8, 32)])
PARAMETERS = {"bias": jnp.linspace(-1, 1, 16)}


def layer(parameters, x):
    return jnp.tanh(x @ W + parameters["bias"]).sum(axis=1)


@jax.custom_vjp
def lying(x):
    return 2 * x


lying.defvjp(lambda x: (2 * x, None), lambda _, slope: (5 * slope,))


def without_jit(jit):
    with jax.disable_jit():
        return jit(layer)(PARAMETERS, X)


USES = {
    "pytrees": lambda jit: jit(lambda tree, *, x: {"y": [layer(tree, x), None], "n": 3})(PARAMETERS, x=X),
    "static": lambda jit: jit(lambda x, n, *, how: getattr(x[:n], how)(), static_argnums=1, static_argnames="how")(
        X, 3, how="max"
    ),
    "decorator": lambda jit: jit(static_argnums=0)(lambda n: jnp.arange(n))(4),
    "no results": lambda jit: jit(lambda x: None)(X),
    "weak types": lambda jit: jit(lambda s: 2 * s)(1.5) * jnp.ones(2, jnp.bfloat16),
    "random keys": lambda jit: jax.random.normal(jit(jax.random.split)(jax.random.key(1))[1], 3),
    "donation": lambda jit: jit(lambda cache, at: cache.at[at].set(1.0), donate_argnums=0)(X + 0, 2),
    "donated and read": lambda jit: jax.jit(lambda x: jit(lambda a, b: a + b[::-1], donate_argnums=0)(x, x))(X),
    "jit": lambda jit: jax.jit(lambda x: jnp.sin(jit(layer)(PARAMETERS, 2 * x)))(X),
    "nested": lambda jit: jit(lambda x: jnp.sin(jit(layer)(PARAMETERS, 2 * x)))(X),
    "grad": lambda jit: jax.grad(lambda *it: jit(layer)(*it).sum(), (0, 1))(PARAMETERS, X),
    "grad inside": lambda jit: jit(jax.grad(lambda x: jit(layer)(PARAMETERS, x).sum()))(X),
    "jvp": lambda jit: jax.jvp(jit(layer), (PARAMETERS, X), (PARAMETERS, X)),
    "hessian": lambda jit: jax.hessian(lambda bias: jit(layer)({"bias": bias}, X).sum())(PARAMETERS["bias"]),
    "integers": lambda jit: jax.grad(jit(lambda x, at: (x[at].sum(), at + 1)), has_aux=True)(X, 1),
    "closed-over tracer": lambda jit: jax.grad(lambda s: jit(lambda x: (x * s).sum())(X))(2.0),
    "custom derivative": lambda jit: jax.grad(lambda x: jit(lying)(x).sum())(X),
    "checkpoint": lambda jit: jax.grad(lambda x: jax.checkpoint(jit(layer))(PARAMETERS, x).sum())(X),
    "scan": lambda jit: jax.grad(lambda x: jax.lax.scan(jit(lambda c, row: (jnp.sin(c + row), c)), x[0], x)[1].sum())(
        X
    ),
    "vmap": lambda jit: jax.vmap(jit(layer), (None, 1))(PARAMETERS, jnp.stack([X, 2 * X], 1)),
    "vmap of grad": lambda jit: jax.vmap(jax.grad(lambda row: jit(layer)(PARAMETERS, row[None])[0]))(X),
    "disabled": without_jit,
}


def assert_same(got, wanted, tolerance=1e-5):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for one, other in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert isinstance(one, type(other)) and jnp.result_type(one) == jnp.result_type(other)
        np.testing.assert_allclose(np.float32(one), np.float32(other), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", USES)
def test_use_matches_jax(name):
    assert_same(USES[name](ropt.jit), USES[name](jax.jit))


def test_ropt_compiles_the_derivative_too():
    text = jax.jit(jax.vmap(jax.grad(lambda x: ropt.jit(layer)(PARAMETERS, x)[0]))).lower(X[None]).as_text()
    assert text.count("custom_call @ropt_call") == 2 and "dot_general" not in text and "tanh" not in text


def test_closed_over_arrays_are_bound_and_donated_ones_are_state():
    model = ropt.jit(layer).model(PARAMETERS, X)
    assert [it.shape for it in model.inputs] == [(16,), (8, 32)] and len(model.explain()["kernels"]) > 0
    append, cache = ropt.jit(lambda row, cache: cache.at[0].set(row), donate_argnames="cache"), X + 0
    assert [it.updated_by for it in append.model(X[1], cache).inputs] == [None, 0]
    address = cache.unsafe_buffer_pointer()
    assert append(X[1], cache).unsafe_buffer_pointer() == address and cache.is_deleted()


def test_open_sizes_are_compiled_once():
    fast = ropt.jit(layer, open_sizes=(None, "batch, _"))
    for rows in (8, 1, 5):
        assert_same(fast(PARAMETERS, X[:rows]), layer(PARAMETERS, X[:rows]))
    assert fast.model(PARAMETERS, X) is fast.model(PARAMETERS, X[:2])
    assert_same(*(jax.grad(lambda x, f=f: f(PARAMETERS, x).sum())(X) for f in (fast, layer)))
    with pytest.raises(Exception, match="must be n"):
        ropt.jit(lambda a, b: a.sum() + b.sum(), open_sizes="n")(X[0], X[0, :3]).block_until_ready()


def test_calls_that_wait_outlive_their_function():
    fast, x = ropt.jit(lambda x: jnp.tanh(x @ x)), jnp.ones((600, 600))
    for _ in range(20):
        x = fast(x)
    del fast
    jax.clear_caches()
    assert float(x.min()) == 1


def test_what_ropt_cannot_compile_is_an_error():
    with pytest.raises(ropt.Error, match="side effects"):
        ropt.jit(lambda x: jax.debug.print("{}", x))(X)
    with pytest.raises(TypeError, match="no option 'fast'"):
        ropt.jit(layer, fast=True)


def test_an_equinox_model_trains_to_the_same_loss():
    model = equinox.nn.Sequential(
        [
            equinox.nn.Conv1d(1, 4, 3, key=jax.random.key(0)),
            equinox.nn.Lambda(lambda x: jax.nn.gelu(x).ravel()),
            equinox.nn.LayerNorm(120),
            equinox.nn.Dropout(0.1),
            equinox.nn.Linear(120, 3, key=jax.random.key(1)),
        ]
    )
    start, structure = equinox.partition(model, equinox.is_array)
    optimizer, labels = optax.adamw(3e-3), jnp.arange(8) % 3

    def loss(parameters, key):
        logits = jax.vmap(equinox.combine(parameters, structure))(X[:, None], key=jax.random.split(key, 8))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def step(parameters, state, key):
        value, gradient = jax.value_and_grad(loss)(parameters, key)
        updates, state = optimizer.update(gradient, state, parameters)
        return optax.apply_updates(parameters, updates), state, value

    def train(jit):
        fast, parameters, losses = jit(step, donate_argnums=(0, 1)), jax.tree.map(jnp.copy, start), []
        state = optimizer.init(parameters)
        for key in jax.random.split(jax.random.key(2), 40):
            parameters, state, value = fast(parameters, state, key)
            losses.append(value)
        return losses

    losses = train(ropt.jit)
    assert losses[-1] < losses[0] / 10
    assert_same(losses, train(jax.jit), 1e-3)


def test_two_processes_train_as_one_does(repository):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"--coordinator=127.0.0.1:{probe.getsockname()[1]}"

    def losses(count):
        command = [sys.executable, repository / "examples/jax/data_parallel.py", f"--processes={count}", address]
        children = [
            subprocess.Popen([*command, f"--index={at}"], stdout=subprocess.PIPE, text=True) for at in range(count)
        ]
        try:
            printed = [child.communicate(timeout=120)[0] for child in children]
        finally:
            for child in children:
                child.kill()
        assert [child.returncode for child in children] == [0] * count
        return [float(value) for value in re.findall(r"loss (\S+)", printed[0])]

    alone = losses(1)
    assert len(alone) == 10 and alone[-1] < alone[0] / 2
    np.testing.assert_allclose(losses(2), alone, rtol=1e-4)
