#!/usr/bin/env python3
"""PyTorch's side of science.cpp. Prints one JSON line a result; a mode that fails has an "error" in place of its time.

Modes: eager; graph (the step replayed as one CUDA graph), which the cases that wait for the device leave out.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, func, linalg, nn
from torch_peer import time_steps

Step = Callable[[], None]
# A capture that fails would leave the generator unusable for all later cases.
WAITING_CASES = {"eigh", "eigh-3x3", "svd"}


def with_backward(x: Tensor, function: Callable[[Tensor], Tensor]) -> Step:
    seed = torch.randn_like(function(x))
    leaf = x.requires_grad_()

    def step() -> None:
        torch.autograd.grad(function(leaf), leaf, seed)

    return step


def definite(*shape: int) -> Tensor:
    a = torch.randn(shape)
    return a @ a.mT / shape[-1] + torch.eye(shape[-1])


def solving(a: Tensor, sides: int) -> Step:
    b = torch.randn_like(a)[..., :sides].contiguous()
    return with_backward(a, lambda x: linalg.solve_ex(x, b).result)


def scaled_eigenvectors(a: Tensor) -> Tensor:
    # cuSOLVER refuses a batch of a million.
    parts = [linalg.eigh(part) for part in a.split(16384)] if a.is_cuda and a.dim() > 2 else [linalg.eigh(a)]
    scaled = [vectors * values.unsqueeze(-2) for values, vectors in parts]
    return torch.cat(scaled) if len(scaled) > 1 else scaled[0]


def per_sample_gradients() -> Step:
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    weights = {name: x.detach() for name, x in model.named_parameters()}
    images, labels = torch.randn(128, 784), torch.randint(10, (128,))
    gradients = func.grad(lambda w, image, label: F.cross_entropy(func.functional_call(model, w, image), label))
    return partial(func.vmap(gradients, (None, 0, 0)), weights, images, labels)


def jacobian() -> Step:
    x = torch.randn(1024, 1)
    return partial(func.jacrev(lambda p: torch.tanh(x * p[:160] + p[160:320]) @ p[320:480] + p[480]), torch.randn(481))


def training(parameters: list[Tensor], loss: Callable[[], Tensor]) -> Step:
    gpu = parameters[0].is_cuda
    fused = gpu and not any(x.is_complex() for x in parameters)
    optimizer = torch.optim.Adam(parameters, 1e-4, fused=fused or None, capturable=gpu)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def gaussian_process() -> Step:
    x = 20 * torch.rand(300, dtype=torch.float64)
    y = x.sin()
    logs = torch.zeros(3, dtype=torch.float64, requires_grad=True)

    def loss() -> Tensor:
        kernel = logs[1].exp().square() * torch.exp(-0.5 * torch.square((x[:, None] - x) / logs[0].exp()))
        factor = linalg.cholesky_ex(kernel + logs[2].exp().square() * torch.eye(300, dtype=x.dtype, device=x.device)).L
        prior = torch.distributions.MultivariateNormal(torch.zeros_like(x), scale_tril=factor, validate_args=False)
        return -prior.log_prob(y) / 300

    return training([logs], loss)


def fourier_operator() -> Step:
    width = 64
    lift, project = nn.Linear(1, width), nn.Linear(width, 1)
    weights = [(torch.randn(16, width, width, dtype=torch.complex64) / width).requires_grad_() for _ in range(4)]
    pointwise = nn.ModuleList(nn.Linear(width, width) for _ in weights)
    u = torch.randn(20, 1024, 1)

    def loss() -> Tensor:
        x = lift(u)
        for weight, layer in zip(weights, pointwise, strict=True):
            low = torch.fft.rfft(x, dim=1)[:, :16]
            x = F.gelu(torch.fft.irfft(torch.einsum("nki,kio->nko", low, weight), 1024, 1) + layer(x))
        return F.mse_loss(project(x), u)

    return training([*lift.parameters(), *project.parameters(), *weights, *pointwise.parameters()], loss)


def cases_for(n: int) -> dict[str, Callable[[], Step]]:
    signal = partial(torch.randn, dtype=torch.complex64)
    return {
        "cholesky": lambda: with_backward(definite(n, n), lambda a: linalg.cholesky_ex(a).L),
        "solve": lambda: solving(definite(n, n), 16),
        "qr": lambda: with_backward(definite(n, n), lambda a: linalg.qr(a).Q),
        "eigh": lambda: with_backward(definite(n, n), scaled_eigenvectors),
        "svd": lambda: with_backward(definite(n, n), linalg.svdvals),
        "solve-3x3": lambda: solving(definite(1_000_000, 3, 3), 1),
        "eigh-3x3": lambda: with_backward(definite(1_000_000, 3, 3), scaled_eigenvectors),
        "fft-long": lambda: with_backward(signal(1 << 22), torch.fft.fft),
        "fft-prime": lambda: with_backward(signal(1_000_003), torch.fft.fft),
        "fft-rows": lambda: with_backward(signal(4096, 1024), torch.fft.fft),
        "rfft2": lambda: with_backward(torch.randn(2048, 2048), torch.fft.rfft2),
        "irfftn": lambda: with_backward(signal(128, 128, 65), torch.fft.irfftn),
        "per-sample": per_sample_gradients,
        "jacobian": jacobian,
        "gaussian-process": gaussian_process,
        "fourier-operator": fourier_operator,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cases")
    parser.add_argument("--modes", default="eager")
    parser.add_argument("--side", type=int, default=1024)
    arguments = parser.parse_args()
    cases = cases_for(arguments.side)
    gpu = arguments.device == "cuda"
    for name in arguments.cases.split(",") if arguments.cases else cases:
        for mode in arguments.modes.split(","):
            if mode == "graph" and name in WAITING_CASES:
                continue
            row: dict[str, object] = {"case": name, "mode": mode}
            try:
                with torch.device(arguments.device):
                    step = cases[name]()
                if gpu:
                    torch.cuda.reset_peak_memory_stats()
                row |= time_steps(step, mode, gpu)
            except RuntimeError as error:
                row["error"] = str(error).splitlines()[0][:160]
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
