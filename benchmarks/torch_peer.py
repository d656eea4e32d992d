#!/usr/bin/env python3
"""PyTorch's time per training step on the benchmark's workloads.

A step is forward, loss, backward, global-norm clip to 1.0, AdamW.
Modes: eager; compile (torch.compile of forward and loss); autotune (max-autotune,
the clip compiled too); graph (the step replayed as one CUDA graph); compile+graph;
autotune+graph. Adding +opt compiles the clip and the optimizer together. Prints one
JSON line a result; a mode that fails has an "error" in place of its time.

    torch_peer.py --device cuda --workloads mlp,gpt2 --modes eager,compile+graph
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable

import more_torch_models
import torch
import torch_models
from torch import Tensor, nn

WORKLOADS = torch_models.WORKLOADS | more_torch_models.WORKLOADS


def as_graph(step: Callable[[], None]) -> Callable[[], None]:
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        step()
    return graph.replay


def training_step(model: nn.Module, loss: Callable[[], Tensor], mode: str, autocasts: bool) -> Callable[[], None]:
    parameters = list(model.parameters())
    compiled_update = "opt" in mode
    optimizer = torch.optim.AdamW(parameters, lr=3e-4, fused=not compiled_update, capturable="graph" in mode)

    def clip() -> None:
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)

    def update() -> None:
        clip()
        optimizer.step()

    if "autotune" in mode:
        clip = torch.compile(clip)
    if compiled_update:
        update = torch.compile(update)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(parameters[0].device.type, torch.bfloat16, enabled=autocasts, cache_enabled=False):
            value = loss()
        value.backward(inputs=parameters)
        update()

    return step


def measure(name: str, mode: str, device: str) -> dict[str, float]:
    gpu = device == "cuda"
    build, mixed = WORKLOADS[name]
    with torch.device(device):
        model, loss = build()
    if "compile" in mode:
        loss = torch.compile(loss)
    if "autotune" in mode:
        loss = torch.compile(loss, mode="max-autotune-no-cudagraphs")
    eager_step = torch.no_grad()(loss) if model is None else training_step(model, loss, mode, mixed and gpu)
    return time_steps(eager_step, mode, gpu)


def time_steps(eager_step: Callable[[], None], mode: str, gpu: bool) -> dict[str, float]:
    wait = torch.cuda.synchronize if gpu else lambda: None

    def seconds_each(step: Callable[[], None], count: int) -> float:
        wait()
        start = time.perf_counter()
        for _ in range(count):
            step()
        wait()
        return (time.perf_counter() - start) / count

    start = time.perf_counter()
    step = as_graph(eager_step) if "graph" in mode else eager_step
    seconds_each(step, 3)
    warm_up = time.perf_counter() - start
    count = max(2, int(0.2 / seconds_each(step, 3)))
    result = {
        "step_us": round(1e6 * statistics.median(seconds_each(step, count) for _ in range(7)), 1),
        "warm_up_s": round(warm_up, 1),
    }
    if gpu:
        result["peak_mib"] = torch.cuda.max_memory_allocated() >> 20
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--workloads", default="tiny,mlp,mlp64,pinn,gpt-mini")
    parser.add_argument("--modes", default="eager")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    for name in arguments.workloads.split(","):
        for mode in arguments.modes.split(","):
            if arguments.device == "cuda":
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            row: dict[str, object] = {"workload": name, "mode": mode, "device": arguments.device}
            try:
                row |= measure(name, mode, arguments.device)
            except RuntimeError as error:  # e.g. torch.compile has no double backward
                row["error"] = str(error).splitlines()[0][:160]
            print(json.dumps(row), flush=True)
            torch.compiler.reset()


if __name__ == "__main__":
    main()
