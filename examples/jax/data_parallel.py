"""Data-parallel training on several processes: JAX distributes, and ropt runs each shard.

    python data_parallel.py --processes 2 --index 0 &
    python data_parallel.py --processes 2 --index 1

On several machines, give each the address of the first with --coordinator. The losses do not depend on the number of
processes.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import ropt

BATCH, FEATURES, HIDDEN = 256, 32, 64
LEARNING_RATE = 0.1


@ropt.jit
def loss(parameters: dict[str, jax.Array], x: jax.Array, y: jax.Array) -> jax.Array:
    hidden = jnp.tanh(x @ parameters["first"] + parameters["bias"])
    return jnp.mean((hidden @ parameters["second"] - y) ** 2)


def step_on_shard(parameters: Any, x: jax.Array, y: jax.Array) -> tuple[Any, jax.Array]:
    # ropt compiles the loss and its derivative. JAX takes the means over the devices.
    value, gradient = jax.value_and_grad(lambda it: jax.lax.pmean(loss(it, x, y), "data"))(parameters)
    return jax.tree.map(lambda old, slope: old - LEARNING_RATE * slope, parameters, gradient), value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--index", type=int, default=0, help="this process's number, from 0")
    parser.add_argument("--coordinator", default="127.0.0.1:29500", help="where process 0 listens")
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    if args.processes > 1:
        jax.distributed.initialize(
            args.coordinator, args.processes, args.index, coordinator_bind_address=args.coordinator
        )

    mesh = jax.make_mesh((jax.device_count(),), ("data",))
    whole, split = jax.P(), jax.P("data")
    step = jax.jit(jax.shard_map(step_on_shard, mesh=mesh, in_specs=(whole, split, split), out_specs=(whole, whole)))

    def distributed(array: np.ndarray, spec: jax.P) -> jax.Array:
        return jax.make_array_from_callback(array.shape, jax.NamedSharding(mesh, spec), array.__getitem__)

    rng = np.random.default_rng(0)
    shapes = {"first": (FEATURES, HIDDEN), "bias": (HIDDEN,), "second": (HIDDEN,)}
    parameters = {
        name: distributed(rng.standard_normal(shape, np.float32) / 8, whole) for name, shape in shapes.items()
    }
    for number in range(args.steps):
        x = rng.standard_normal((BATCH, FEATURES), np.float32)
        parameters, value = step(parameters, distributed(x, split), distributed(np.sin(x[:, 0] + x[:, 1]), split))
        if args.index == 0 and number % 10 == 0:
            print(f"step {number}: loss {float(value):.6f}")


if __name__ == "__main__":
    main()
