"""Exports an untrained network from four cells to the flux between the middle two. usage: export_closure.py FILE.pt2

It made closure.pt2 here and in tests/fixtures/hosts.
"""

import io
import sys
from pathlib import Path

import torch
from torch import nn


class Closure(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, stencil: torch.Tensor) -> torch.Tensor:
        return self.layers(stencil).squeeze(1)


torch.manual_seed(0)
program = torch.export.export(Closure(), (torch.zeros(32, 4),), dynamic_shapes=({0: torch.export.Dim("faces")},))
for node in program.graph.nodes:
    node.meta.pop("stack_trace", None)  # It has the paths of this machine.
archive = io.BytesIO()
torch.export.save(program, archive)
Path(sys.argv[1]).write_bytes(archive.getvalue())
