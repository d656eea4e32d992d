"""The eight workloads that Tenon was built around, in PyTorch. Build each inside `with torch.device(...)`."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The model and its loss. Without a model it is inference, with no backward pass or optimizer.
Workload = tuple[nn.Module | None, Callable[[], Tensor]]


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
