#!/usr/bin/env python3
"""PyTorch's time per training step on the benchmark's workloads, which this file defines.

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
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Workload = tuple[nn.Module, Callable[[], Tensor]]


def mlp(widths: list[int], activation: type[nn.Module]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise(widths):
        layers += [nn.Linear(fan_in, fan_out), activation()]
    return nn.Sequential(*layers[:-1])


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.norm1(x)).split(width, dim=2)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.down(F.gelu(self.up(self.norm2(x)), approximate="tanh"))


class Gpt(nn.Module):
    def __init__(self, vocab: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocab, width)
        nn.init.normal_(self.tokens.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)

    def forward(self, ids: Tensor) -> Tensor:
        return F.linear(self.norm(self.blocks(self.tokens(ids) + self.positions)), self.tokens.weight)


def regression(widths: list[int], activation: type[nn.Module], batch: int, dtype: torch.dtype) -> Workload:
    model = mlp(widths, activation).to(dtype)
    x, y = torch.randn(batch, widths[0], dtype=dtype), torch.randn(batch, widths[-1], dtype=dtype)
    return model, lambda: F.mse_loss(model(x), y)


def classifier(model: nn.Module, x: Tensor, classes: int) -> Workload:
    labels = torch.randint(classes, x.shape[:1])
    return model, lambda: F.cross_entropy(model(x), labels)


def language_model(batch: int, vocab: int, length: int, width: int, heads: int, depth: int) -> Workload:
    model = Gpt(vocab, length, width, heads, depth)
    ids, targets = torch.randint(vocab, (2, batch, length))
    return model, lambda: F.cross_entropy(model(ids).flatten(0, 1), targets.flatten())


def burgers() -> Workload:
    model = mlp([2, 64, 64, 64, 64, 1], nn.Tanh)
    points = torch.rand(4096, 2, requires_grad=True)

    def loss() -> Tensor:
        u = model(points)
        (du,) = torch.autograd.grad(u.sum(), points, create_graph=True)
        (ddu,) = torch.autograd.grad(du[:, 0].sum(), points, create_graph=True)
        return (du[:, 1] + u[:, 0] * du[:, 0] - 0.01 * ddu[:, 0]).square().mean()

    return model, loss


def resnet18() -> Workload:
    from torchvision.models import resnet18 as build

    last = torch.channels_last
    return classifier(build().to(memory_format=last), torch.randn(256, 3, 224, 224).to(memory_format=last), 1000)


# name: (builder, runs under bf16 autocast on a GPU)
WORKLOADS: dict[str, tuple[Callable[[], Workload], bool]] = {
    "tiny": (lambda: regression([16, 64, 64, 4], nn.Tanh, 32, torch.float32), False),
    "mlp": (lambda: classifier(mlp([784, 256, 128, 10], nn.ReLU), torch.randn(128, 784), 10), False),
    "mlp64": (lambda: regression([1024, 1024, 1024, 1024], nn.ReLU, 1024, torch.float64), False),
    "wide": (lambda: regression([4096] * 5, nn.ReLU, 8192, torch.float32), True),
    "pinn": (burgers, False),
    "gpt-mini": (lambda: language_model(16, 256, 128, 128, 4, 4), True),
    "gpt2": (lambda: language_model(16, 50304, 1024, 768, 12, 12), True),
    "resnet18": (resnet18, True),
}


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


def measure(name: str, mode: str, device: str) -> dict[str, float]:
    gpu = device == "cuda"
    wait = torch.cuda.synchronize if gpu else lambda: None
    build, mixed = WORKLOADS[name]
    with torch.device(device):
        model, loss = build()
    parameters = list(model.parameters())

    compiled_update = "opt" in mode
    optimizer = torch.optim.AdamW(parameters, lr=3e-4, fused=not compiled_update, capturable="graph" in mode)

    def clip() -> None:
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)

    def update() -> None:
        clip()
        optimizer.step()

    if "compile" in mode:
        loss = torch.compile(loss)
    if "autotune" in mode:
        loss, clip = torch.compile(loss, mode="max-autotune-no-cudagraphs"), torch.compile(clip)
    if compiled_update:
        update = torch.compile(update)

    def eager_step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=mixed and gpu, cache_enabled=False):
            value = loss()
        value.backward(inputs=parameters)
        update()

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
