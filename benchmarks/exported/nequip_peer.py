#!/usr/bin/env python3
"""Makes the files that `exported_potential` times, and times PyTorch on the same calls.

`export` needs the nequip package (0.19). So does `time --mode model`; the other modes need only PyTorch.
"""

import argparse
import pathlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from safetensors.torch import load_file, save_file

Frame = list[torch.Tensor]  # Positions, edges, types, the cell, and each edge's shift in cells.
CELLS = {64: 2, 4096: 8}


def silicon(cells: tuple[int, int, int]) -> dict[str, torch.Tensor]:
    from ase.build import bulk
    from nequip.data import AtomicDataDict, compute_neighborlist_, from_ase
    from nequip.scripts._compile_utils import PAIR_NEQUIP_INPUTS

    atoms = bulk("Si", cubic=True).repeat(cells)
    atoms.rattle(0.05)
    data = compute_neighborlist_(from_ase(atoms), r_max=4.0)
    data[AtomicDataDict.ATOM_TYPE_KEY] = torch.zeros(len(atoms), dtype=torch.long)
    return {key: data[key] for key in PAIR_NEQUIP_INPUTS}


def potential(device: torch.device) -> torch.nn.Module:
    from nequip.model import NequIPGNNModel
    from nequip.nn.compile import ListInputOutputWrapper
    from nequip.scripts._compile_utils import LMP_OUTPUTS, PAIR_NEQUIP_INPUTS
    from nequip.utils.compile import prepare_model_for_compile
    from nequip.utils.global_state import set_global_state

    set_global_state()
    model = NequIPGNNModel(
        seed=1,
        model_dtype="float32",
        r_max=4.0,
        type_names=["Si"],
        num_layers=3,
        l_max=2,
        parity=False,
        num_features=16,
        radial_mlp_width=32,
        avg_num_neighbors=16.0,
        per_type_energy_scales=1.0,
        per_type_energy_shifts=0.0,
    )
    return prepare_model_for_compile(ListInputOutputWrapper(model, PAIR_NEQUIP_INPUTS, LMP_OUTPUTS), device)


def export(folder: pathlib.Path) -> None:
    from nequip.data._key_registry import get_dynamic_shapes
    from nequip.utils.fx import nequip_make_fx
    from torch.export import Dim

    folder.mkdir(parents=True, exist_ok=True)
    model = potential(torch.device("cpu"))
    example = silicon((2, 1, 1))
    sizes = {"graph": Dim.STATIC, "node": Dim("atoms", min=2), "edge": Dim("edges", min=2)}
    traced = nequip_make_fx(model, example, list(example))
    program = torch.export.export(
        traced, tuple(example.values()), dynamic_shapes=get_dynamic_shapes(list(example), sizes)
    )
    torch.export.save(program, folder / "nequip.pt2")
    for atoms, cells in CELLS.items():
        frame = list(silicon((cells, cells, cells)).values())
        outputs = model(*(x.clone() for x in frame))
        tensors = {f"input.{i}": x for i, x in enumerate(frame)} | {f"output.{i}": y for i, y in enumerate(outputs)}
        save_file({name: x.detach().contiguous() for name, x in tensors.items()}, folder / f"{atoms}.safetensors")


def function_for(mode: str, folder: pathlib.Path, device: torch.device) -> Callable[..., Any]:
    from torch.export.passes import move_to_device_pass

    if mode == "model":
        return potential(device)
    torch.set_default_dtype(torch.float64)  # As NequIP has it.
    program = move_to_device_pass(torch.export.load(folder / "nequip.pt2"), device)
    if mode == "aoti":
        return torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program))
    module = program.module().requires_grad_(False)
    return torch.compile(module, dynamic=True) if mode == "compile" else module


def without_last_edges(frame: Frame, count: int) -> Frame:
    positions, edges, types, cell, shifts = frame
    kept = len(shifts) - count
    return [positions.clone(), edges[:, :kept].contiguous(), types, cell, shifts[:kept]]


def time_calls(function: Callable[..., Any], saved: dict[str, torch.Tensor], calls: int) -> str:
    frame = [saved[f"input.{i}"] for i in range(5)]
    forces = function(*without_last_edges(frame, 0))[1]
    error = (forces - saved["output.1"]).abs().max() / saved["output.1"].abs().max()
    warm_up = 5
    wall, processor = [], []
    for call in range(1, warm_up + calls + 1):
        inputs = without_last_edges(frame, call % 100)
        inputs[0].sum().item()
        start, processor_start = time.perf_counter(), time.process_time()
        function(*inputs)[1].detach().cpu()
        wall.append(time.perf_counter() - start)
        processor.append(time.process_time() - processor_start)
    wall_ms, processor_ms = (1e3 * statistics.median(times[warm_up:]) for times in (wall, processor))
    return f"{wall_ms:.3f} ms a call, {processor_ms:.3f} ms of CPU time, error of the forces {error:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["export", "time"])
    parser.add_argument("folder", type=pathlib.Path)
    parser.add_argument(
        "--mode",
        choices=["model", "graph", "compile", "aoti"],
        default="graph",
        help="the Python model, or the exported graph: eager, by torch.compile or by AOTInductor",
    )
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--calls", type=int, default=50)
    arguments = parser.parse_args()
    if arguments.action == "export":
        export(arguments.folder)
        return
    function = function_for(arguments.mode, arguments.folder, arguments.device)
    for atoms in CELLS:
        saved = load_file(arguments.folder / f"{atoms}.safetensors", device=str(arguments.device))
        print(f"PyTorch {arguments.mode}, {atoms} atoms: {time_calls(function, saved, arguments.calls)}", flush=True)


if __name__ == "__main__":
    main()
