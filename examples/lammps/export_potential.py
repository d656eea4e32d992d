"""Writes potential.pt2, a small system in atoms.data, and PyTorch's results for it in reference.txt.

The potential is a Morse pair term plus two rounds of message passing with random weights, in Lennard-Jones units.
"""

import io
import itertools
import math
from pathlib import Path

import torch
from torch import Tensor, nn

FOLDER = Path(__file__).parent
CUTOFF = 2.5
FEATURES = 8


class Potential(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(3, FEATURES)
        self.centers = nn.Buffer(torch.linspace(0.8, CUTOFF, FEATURES))
        self.filters = nn.ModuleList(nn.Linear(FEATURES, FEATURES) for _ in range(2))
        self.updates = nn.ModuleList(nn.Linear(FEATURES, FEATURES) for _ in range(2))
        self.readout = nn.Linear(FEATURES, 1)

    def forward(self, positions: Tensor, edges: Tensor, species: Tensor, cell: Tensor, shifts: Tensor) -> Tensor:
        center, neighbor = edges[0], edges[1]
        distance = (positions[neighbor] - positions[center] + shifts @ cell).square().sum(1, keepdim=True).sqrt()
        envelope = (torch.cos(distance * (math.pi / CUTOFF)) + 1) / 2
        basis = torch.exp(-8 * (distance - self.centers).square())
        features = self.embedding(species)
        for filter_layer, update in zip(self.filters, self.updates, strict=True):
            messages = features[neighbor] * filter_layer(basis) * envelope
            features = features + torch.tanh(update(torch.zeros_like(features).index_add(0, center, messages)))
        decay = torch.exp(-4 * (distance - 1.15))
        return self.readout(features).index_add(0, center, (decay.square() - 2 * decay) * envelope).squeeze(1)


def neighbors(positions: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """By trying every pair in every nearby image of the cell."""
    images = torch.tensor(list(itertools.product(range(-3, 4), repeat=3)), dtype=cell.dtype)
    distance = (positions[None, :, None] - positions[:, None, None] + images @ cell).norm(dim=-1)
    center, neighbor, image = ((distance < CUTOFF) & (distance > 0)).nonzero().T
    return torch.stack([center, neighbor]), images[image]


def write_system(positions: Tensor, species: Tensor, cell: Tensor) -> None:
    """Types 1, 2 and 3 are the species 2, 0 and 1. The IDs have gaps."""
    (lx, _, _), (xy, ly, _), (xz, yz, lz) = cell.tolist()
    lines = ["Three species in a tilted cell that is thinner than the cutoff", ""]
    lines += [f"{len(positions)} atoms", "3 atom types", f"0 {lx} xlo xhi", f"0 {ly} ylo yhi", f"0 {lz} zlo zhi"]
    lines += [f"{xy} {xz} {yz} xy xz yz", "", "Masses", "", "1 1.0", "2 1.5", "3 2.0", "", "Atoms # atomic", ""]
    for i, (kind, (x, y, z)) in enumerate(zip(species.tolist(), positions.tolist(), strict=True)):
        lines.append(f"{2 * i + 1} {(kind + 1) % 3 + 1} {x} {y} {z}")
    (FOLDER / "atoms.data").write_text("\n".join(lines) + "\n")


def write_reference(model: Potential, positions: Tensor, species: Tensor, cell: Tensor) -> None:
    """The energy and the virial (xx yy zz xy xz yz); then each atom's energy and force."""
    edges, shifts = neighbors(positions, cell)
    moving = positions.clone().requires_grad_()
    strain = torch.eye(3, requires_grad=True)
    energies = model(moving @ strain, edges, species, cell @ strain, shifts)
    forces, virial = torch.autograd.grad(-energies.sum(), (moving, strain))
    rows = [[energies.sum().item(), *virial[[0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]].tolist()]]
    rows += torch.cat([energies[:, None], forces], 1).tolist()
    (FOLDER / "reference.txt").write_text("".join(" ".join(f"{x:.14g}" for x in row) + "\n" for row in rows))


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    model = Potential()
    cell = torch.tensor([[4.6, 0, 0], [0.9, 3.4, 0], [-0.6, 0.5, 2.3]])
    counts = torch.tensor([4, 3, 2])
    sites = (torch.cartesian_prod(*(torch.arange(count) for count in counts.tolist())) + 0.5) / counts
    positions = (sites @ cell + 0.05 * torch.randn(len(sites), 3)).round(decimals=4)
    species = torch.randint(3, (len(positions),))
    write_system(positions, species, cell)
    write_reference(model, positions, species, cell)

    edges, shifts = neighbors(positions, cell)
    atoms, pairs = torch.export.Dim("atoms"), torch.export.Dim("edges")
    free_axes = ({0: atoms}, {1: pairs}, {0: atoms}, None, {0: pairs})
    program = torch.export.export(model, (positions, edges, species, cell, shifts), dynamic_shapes=free_axes)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has the paths of this machine.
    program.example_inputs = None
    archive = io.BytesIO()
    torch.export.save(program, archive)
    (FOLDER / "potential.pt2").write_bytes(archive.getvalue())


if __name__ == "__main__":
    main()
