#!/usr/bin/env python3
"""JAX's time per training step on the workloads where it beats PyTorch, in true float32 but for `field`.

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
Potential = tuple[jax.Array, Layers, list[tuple[Layers, Layers, Layers]]]
Batch = tuple[jax.Array, ...]
Problem = tuple[Callable[..., jax.Array], Any, Batch]  # The loss, the model and the batch.
State = tuple[Any, Any]  # The model and the optimizer's moments.
KEY = jax.random.key(0)


def normal(*shape: int) -> jax.Array:
    return jax.random.normal(KEY, shape)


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


def field(model: Layers, x: jax.Array, y: jax.Array) -> jax.Array:
    angles = (x[:, :, None] * 2 ** jnp.arange(8.0)).reshape(len(x), -1)
    features = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], 1)
    half_model, half_features = jax.tree.map(lambda t: t.astype(jnp.bfloat16), (model, features))
    with jax.default_matmul_precision("default"):
        return ((forward(half_model, half_features, jax.nn.relu).astype(jnp.float32) - y) ** 2).mean()


def energy(pos: jax.Array, model: Potential, kinds: jax.Array, source: jax.Array, to: jax.Array) -> jax.Array:
    table, head, blocks = model
    d = jnp.sqrt(((pos[source] - pos[to]) ** 2).sum(1, keepdims=True))
    basis, h = jnp.exp(-4 * (d - jnp.linspace(0, 5, 32)) ** 2), table[kinds]
    for weigh, project, update in blocks:
        messages = forward(project, h, jax.nn.silu)[source] * forward(weigh, basis, jax.nn.silu)
        h = h + forward(update, jnp.zeros_like(h).at[to].add(messages) / 30, jax.nn.silu)
    return forward(head, h, jax.nn.silu).sum()


def forces() -> Problem:
    def loss(model: Potential, pos: jax.Array, target: jax.Array, *graph: jax.Array) -> jax.Array:
        return ((jax.grad(energy)(pos, model, *graph) + target) ** 2).mean()

    atoms, w = 4000, 128
    to = jnp.arange(30 * atoms) // 30
    source = (to + jax.random.randint(KEY, to.shape, 1, 100)) % atoms
    blocks = [(layers([32, w, w]), layers([w, w]), layers([w, w, w])) for _ in range(3)]
    batch = normal(atoms, 3), normal(atoms, 3), jax.random.randint(KEY, (atoms,), 0, 10), source, to
    return loss, (normal(10, w), layers([w, 64, 1]), blocks), batch


def measure(steps: int, problem: Problem, has_work_on_batch: bool) -> float:
    timed_steps = 100 if has_work_on_batch else 1000
    loss, model, batch = problem
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(3e-4, weight_decay=0.01))

    def update(state: State, *batch: jax.Array) -> State:
        model, moments = state
        change, moments = optimizer.update(jax.grad(loss)(model, *batch), moments, model)
        return optax.apply_updates(model, change), moments

    def looped(state: State, *batch: jax.Array) -> State:
        def advance(_: int, carried: tuple[State, Batch]) -> tuple[State, Batch]:
            # Keeps the work on the batch inside the loop, as on Tenon's side.
            same = jax.lax.optimization_barrier(carried[1])
            return update(carried[0], *same), same

        if has_work_on_batch:
            return jax.lax.fori_loop(0, steps, advance, (state, batch))[0]
        return jax.lax.fori_loop(0, steps, lambda _, carried: update(carried, *batch), state)

    step = jax.jit(looped if steps > 1 else update, donate_argnums=0)
    state, times = (model, optimizer.init(model)), []
    for _ in range(8):
        start = time.perf_counter()
        for _ in range(timed_steps // steps):
            state = step(state, *batch)
        jax.block_until_ready(state)
        times.append((time.perf_counter() - start) / timed_steps)
    return round(1e6 * statistics.median(times[1:]), 1)


WORKLOADS: dict[str, Callable[[], Problem]] = {
    "tiny": lambda: (tiny, layers([16, 64, 64, 4]), (normal(32, 16), normal(32, 4))),
    "mlp": lambda: (mlp, layers([784, 256, 128, 10]), (normal(128, 784), jax.random.randint(KEY, (128,), 0, 10))),
    "pinn": lambda: (pinn, layers([2, 64, 64, 64, 64, 1]), (jax.random.uniform(KEY, (4096, 2)),)),
    "field": lambda: (field, layers([48, 64, 64, 64, 3]), (jax.random.uniform(KEY, (262144, 3)),) * 2),
    "forces": forces,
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
        for mode in arguments.modes.split(","):
            step_us = measure(STEPS_A_CALL[mode], WORKLOADS[name](), name in ("field", "forces"))
            print(json.dumps({"workload": name, "mode": mode, "device": device, "step_us": step_us}), flush=True)


if __name__ == "__main__":
    main()
