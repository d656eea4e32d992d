#!/usr/bin/env python3
"""JAX's time per jitted training step on the small workloads of torch_peer.py, in true float32.

Modes: jax.jit (one call a step); jax.loop (100 steps a call, which hides Python's dispatch).

    jax_peer.py --device cuda --workloads tiny,mlp --modes jax.loop
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import optax

jax.config.update("jax_default_matmul_precision", "highest")
Layers = list[tuple[jax.Array, jax.Array]]
State = tuple[Layers, Any]  # The model and the optimizer's moments.
KEY = jax.random.key(0)


def layers(widths: list[int]) -> Layers:
    return [(jax.random.normal(KEY, (i, o)) / i**0.5, jnp.zeros(o)) for i, o in pairwise(widths)]


def forward(model: Layers, x: jax.Array, activation: Callable[[jax.Array], jax.Array]) -> jax.Array:
    for weight, bias in model[:-1]:
        x = activation(x @ weight + bias)
    return x @ model[-1][0] + model[-1][1]


def tiny(model: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.mean((forward(model, x, jnp.tanh) - y) ** 2)


def mlp(model: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(forward(model, x, jax.nn.relu), y).mean()


def pinn(model: Layers, points: jax.Array) -> jax.Array:
    u = forward(model, points, jnp.tanh)
    slope = jax.grad(lambda p: forward(model, p, jnp.tanh).sum())
    du, ddu = slope(points), jax.grad(lambda p: slope(p)[:, 0].sum())(points)
    return jnp.mean((du[:, 1] + u[:, 0] * du[:, 0] - 0.01 * ddu[:, 0]) ** 2)


def measure(steps: int, loss: Callable[..., jax.Array], model: Layers, *batch: jax.Array) -> float:
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4, weight_decay=0.01))

    def update(state: State, *batch: jax.Array) -> State:
        model, moments = state
        change, moments = optimizer.update(jax.grad(loss)(model, *batch), moments, model)
        return optax.apply_updates(model, change), moments

    def looped(state: State, *batch: jax.Array) -> State:
        return jax.lax.fori_loop(0, steps, lambda _, carried: update(carried, *batch), state)

    step = jax.jit(looped if steps > 1 else update, donate_argnums=0)
    state, times = (model, optimizer.init(model)), []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(1000 // steps):
            state = step(state, *batch)
        jax.block_until_ready(state)
        times.append((time.perf_counter() - start) / 1000)
    return round(1e6 * statistics.median(times[1:]), 1)


# name: (loss, widths, batch)
WORKLOADS: dict[str, tuple[Callable[..., jax.Array], list[int], tuple[jax.Array, ...]]] = {
    "tiny": (tiny, [16, 64, 64, 4], (jax.random.normal(KEY, (32, 16)), jax.random.normal(KEY, (32, 4)))),
    "mlp": (mlp, [784, 256, 128, 10], (jax.random.normal(KEY, (128, 784)), jax.random.randint(KEY, (128,), 0, 10))),
    "pinn": (pinn, [2, 64, 64, 64, 64, 1], (jax.random.uniform(KEY, (4096, 2)),)),
}
STEPS_A_CALL = {"jax.jit": 1, "jax.loop": 100}


def main() -> None:
    device = "cuda" if jax.default_backend() == "gpu" else jax.default_backend()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=[device], help="must be JAX's default device, which JAX_PLATFORMS sets")
    parser.add_argument("--workloads", default=",".join(WORKLOADS))
    parser.add_argument("--modes", default=",".join(STEPS_A_CALL))
    arguments = parser.parse_args()
    for name in arguments.workloads.split(","):
        loss, widths, batch = WORKLOADS[name]
        for mode in arguments.modes.split(","):
            step_us = measure(STEPS_A_CALL[mode], loss, layers(widths), *batch)
            print(json.dumps({"workload": name, "mode": mode, "device": device, "step_us": step_us}), flush=True)


if __name__ == "__main__":
    main()
