"""Nine ordinary models of other families, in PyTorch. Build each inside `with torch.device(...)`.

The CPU gets smaller sizes.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_models import Workload, classifier, mlp

LAST = torch.channels_last
T = TypeVar("T")


def batch(gpu: T, cpu: T) -> T:
    return gpu if torch.get_default_device().type == "cuda" else cpu


def field() -> Workload:
    n = batch(262144, 16384)
    net = mlp([48, 64, 64, 64, 3], nn.ReLU)
    x, y, bands = torch.rand(n, 3), torch.rand(n, 3), 2 ** torch.arange(8.0)

    def loss() -> Tensor:
        angles = (x.unsqueeze(2) * bands).flatten(1)
        return F.mse_loss(net(torch.cat([angles.sin(), angles.cos()], 1)).float(), y)

    return net, loss


def forces() -> Workload:
    atoms, w = batch(4000, 300), 128
    edges = 30 * atoms
    embed, head = nn.Embedding(10, w), mlp([w, 64, 1], nn.SiLU)
    layers = [nn.ModuleList([mlp([32, w, w], nn.SiLU), nn.Linear(w, w), mlp([w, w, w], nn.SiLU)]) for _ in range(3)]
    pos, target, kinds = torch.randn(atoms, 3, requires_grad=True), torch.randn(atoms, 3), torch.randint(10, (atoms,))
    to = torch.arange(edges) // 30
    source, centres = (to + torch.randint(1, 100, (edges,))) % atoms, torch.linspace(0, 5, 32)

    def loss() -> Tensor:
        d = (pos.index_select(0, source) - pos.index_select(0, to)).square().sum(1, keepdim=True).sqrt()
        basis, h = (-4 * (d - centres).square()).exp(), embed(kinds)
        for weigh, project, update in layers:
            h = h + update(torch.zeros_like(h).index_add(0, to, project(h).index_select(0, source) * weigh(basis)) / 30)
        return F.mse_loss(-torch.autograd.grad(head(h).sum(), pos, create_graph=True)[0], target)

    return nn.ModuleList([embed, head, *layers]), loss


def lstm() -> Workload:
    n = batch(64, 8)
    net, head = nn.LSTM(64, 256, 2), nn.Linear(256, 8)
    x, y = torch.randn(100, n, 64), torch.randn(100, n, 8)
    return nn.ModuleList([net, head]), lambda: F.mse_loss(head(net(x)[0]), y)


def bert() -> Workload:
    n, length, depth = batch(32, 2), batch(384, 128), batch(12, 2)
    embed, head = nn.Embedding(30522, 768), nn.Linear(768, 2)
    layers = [nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True) for _ in range(depth)]
    ids, labels = torch.randint(30522, (n, length)), torch.randint(2, (n,))
    padding = torch.arange(length) >= torch.randint(length // 2, length, (n, 1))

    def loss() -> Tensor:
        h = embed(ids)
        for layer in layers:
            h = layer(h, src_key_padding_mask=padding)
        return F.cross_entropy(head(h[:, 0]), labels)

    return nn.ModuleList([embed, head, *layers]), loss


class LlamaBlock(nn.Module):
    def __init__(self, width: int, kv: int, hidden: int) -> None:
        super().__init__()
        self.n1, self.n2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        sizes = [
            (width, width),
            (width, kv),
            (width, kv),
            (width, width),
            (width, hidden),
            (width, hidden),
            (hidden, width),
        ]
        self.q, self.k, self.v, self.o, self.gate, self.up, self.down = (nn.Linear(a, b, bias=False) for a, b in sizes)

    def tail(self, x: Tensor, mixed: Tensor) -> Tensor:
        y = x + self.o(mixed.transpose(1, 2).flatten(2))
        z = self.n2(y)
        return y + self.down(F.silu(self.gate(z)) * self.up(z))


def heads(x: Tensor) -> Tensor:
    return x.unflatten(2, (-1, 64)).transpose(1, 2)


def turns(length: int) -> tuple[Tensor, Tensor]:
    angles = torch.arange(length)[:, None] * 10000 ** (-torch.arange(32) / 32)
    return angles.cos(), angles.sin()


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def llama() -> Workload:
    n, length, vocabulary = batch(4, 1), batch(2048, 256), batch(32000, 4000)
    embed, head = nn.Embedding(vocabulary, 1024), nn.Linear(1024, vocabulary, bias=False)
    blocks = [LlamaBlock(1024, 256, 2816) for _ in range(batch(8, 2))]
    ids, labels, turn = torch.randint(vocabulary, (n, length)), torch.randint(vocabulary, (n * length,)), turns(length)

    def loss() -> Tensor:
        x = embed(ids)
        for b in blocks:
            h = b.n1(x)
            q, k = rotate(heads(b.q(h)), *turn), rotate(heads(b.k(h)), *turn)
            x = b.tail(x, F.scaled_dot_product_attention(q, k, heads(b.v(h)), is_causal=True, enable_gqa=True))
        return F.cross_entropy(head(x).flatten(0, 1), labels)

    return nn.ModuleList([embed, head, *blocks]), loss


def decoder(dtype: torch.dtype) -> Workload:
    table = 0.02 * torch.randn(49152, 576, dtype=dtype)
    blocks = [LlamaBlock(576, 192, 1536).to(dtype) for _ in range(30)]
    keys, values = ([torch.randn(1, 3, 1024, 64, dtype=dtype) for _ in blocks] for _ in range(2))
    token, position, slots, (cos, sin) = (
        torch.randint(49152, (1, 1)),
        torch.full((1,), 500),
        torch.arange(1024),
        turns(1024),
    )

    def step() -> Tensor:
        x, mask, turn = (
            F.embedding(token, table),
            (slots <= position).view(1, 1, 1, 1024),
            (cos[position], sin[position]),
        )
        for b, key, value in zip(blocks, keys, values, strict=True):
            h = b.n1(x)
            key[:, :, position] = rotate(heads(b.k(h)), *turn)
            value[:, :, position] = heads(b.v(h))
            x = b.tail(
                x, F.scaled_dot_product_attention(rotate(heads(b.q(h)), *turn), key, value, mask, enable_gqa=True)
            )
        return F.linear(x, table).argmax()

    return None, step


def product(rows: int, dtype: torch.dtype) -> Workload:
    x, weight = torch.randn(rows, 4096, dtype=dtype), torch.randn(4096, 4096, dtype=dtype)
    return None, lambda: F.linear(x, weight)[0].argmax()


def unet() -> Workload:
    n = batch(64, 1)

    class Block(nn.Module):
        def __init__(self, a: int, b: int) -> None:
            super().__init__()
            self.body = nn.Sequential(
                nn.GroupNorm(32, a),
                nn.SiLU(),
                nn.Conv2d(a, b, 3, padding=1),
                nn.GroupNorm(32, b),
                nn.SiLU(),
                nn.Conv2d(b, b, 3, padding=1),
            )
            self.skip = nn.Conv2d(a, b, 1)

        def forward(self, x: Tensor) -> Tensor:
            return self.body(x) + self.skip(x)

    parts = nn.ModuleList(
        [
            nn.Conv2d(3, 64, 3, padding=1),
            nn.Conv2d(64, 3, 3, padding=1),
            Block(64, 64),
            Block(64, 128),
            Block(128, 256),
            Block(384, 128),
            Block(192, 64),
        ]
    ).to(memory_format=LAST)
    first, final, d1, d2, middle, u2, u1 = parts
    x, y = (torch.randn(n, 3, 64, 64).to(memory_format=LAST) for _ in range(2))

    def loss() -> Tensor:
        a = d1(first(x))
        b = d2(F.avg_pool2d(a, 2))
        c = u2(torch.cat([F.interpolate(middle(F.avg_pool2d(b, 2)), scale_factor=2.0), b], 1))
        return F.mse_loss(final(u1(torch.cat([F.interpolate(c, scale_factor=2.0), a], 1))).float(), y)

    return parts, loss


def mobile() -> Workload:
    layers, width = [nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.BatchNorm2d(32), nn.SiLU()], 32
    for out, stride in [(24, 2), (24, 1), (40, 2), (40, 1), (80, 2), (80, 1), (160, 2), (160, 1)]:
        wide = 4 * width
        layers += [
            nn.Conv2d(width, wide, 1, bias=False),
            nn.BatchNorm2d(wide),
            nn.SiLU(),
            nn.Conv2d(wide, wide, 3, stride, 1, groups=wide, bias=False),
            nn.BatchNorm2d(wide),
            nn.SiLU(),
            nn.Conv2d(wide, out, 1, bias=False),
            nn.BatchNorm2d(out),
        ]
        width = out
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(160, 1000)).to(memory_format=LAST)
    return classifier(net, torch.randn(batch(128, 4), 3, 224, 224).to(memory_format=LAST), 1000)


def cnn() -> Workload:
    net = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(4096, 10),
    )
    return classifier(net, torch.randn(batch(256, 64), 3, 32, 32), 10)


# name: (builder, runs under bf16 autocast on a GPU)
WORKLOADS: dict[str, tuple[Callable[[], Workload], bool]] = {
    "field": (field, True),
    "forces": (forces, False),
    "lstm": (lstm, False),
    "bert": (bert, True),
    "llama": (llama, True),
    "decode": (lambda: decoder(batch(torch.bfloat16, torch.float32)), False),
    "decode-bf16": (lambda: decoder(torch.bfloat16), False),
    "unet": (unet, True),
    "mobile": (mobile, True),
    "cnn": (cnn, False),
    "gemv": (lambda: product(1, torch.float32), False),
    "gemv-bf16": (lambda: product(1, torch.bfloat16), False),
    "gemm": (lambda: product(512, torch.float32), False),
    "gemm-bf16": (lambda: product(512, torch.bfloat16), False),
}
