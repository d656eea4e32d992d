#!/usr/bin/env python3
"""Runs step_time in turn with its peers, and prints each peer's time over Tenon's: above 1, Tenon is faster.

A peer mode picks its program: jax.* is jax_peer.py, libtorch* is libtorch_peer, and any other is torch_peer.py.
The exit status is 1 if anything fails, except torch.compile on pinn and forces: it has no second derivatives.

    compare.py --device cuda --workloads tiny,mlp --peer-modes compile+graph,jax.loop
    compare.py --device cuda --workloads wide,gpt2 --peer-modes best --chart speed.svg
    compare.py --device cpu --threads 1 --rounds 3
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import chart

HERE = Path(__file__).resolve().parent
BUILD = HERE.parent / "build" / "benchmarks"
# Each peer's fastest mode on an H100, of those that start within a minute.
BEST_PEER_MODES = {
    "tiny": ["compile+graph", "jax.loop"],
    "mlp": ["compile+graph", "jax.loop"],
    "pinn": ["graph", "jax.loop"],
    "mlp64": ["compile+graph+opt"],
    "field": ["compile+graph", "jax.loop"],
    "forces": ["graph", "jax.loop"],
    "lstm": ["graph"],
}
DEFAULT_PEER_MODES = {
    "cuda": ["eager", "graph", "compile+graph", "compile+graph+opt", "jax.jit", "jax.loop"],
    "cpu": ["eager", "compile"],
}
JAX_WORKLOADS = {"tiny", "mlp", "pinn", "field", "forces"}
SECOND_ORDER_WORKLOADS = {"pinn", "forces"}
# On the CPU, Python's overhead would flatter Tenon on these, so LibTorch is among the best peers.
LIBTORCH_MODES = {"tiny": ["libtorch", "libtorch.fused"]}
SINGLE_OPS = {"add", "add-grad"}  # Neither side compiles them, and they have no optimizer to fuse.


@dataclass(frozen=True)
class Program:
    name: str
    path: Path
    modes: list[str]


@dataclass(frozen=True)
class Result:
    program: str
    workload: str
    mode: str
    step_us: float | None = None
    error: str = ""

    def is_unexpected_failure(self) -> bool:
        uses_torch_compile = self.program == "pytorch" and ("compile" in self.mode or "autotune" in self.mode)
        return self.step_us is None and not (uses_torch_compile and self.workload in SECOND_ORDER_WORKLOADS)


def peer_of(mode: str) -> str:
    return next((name for name in ("jax", "libtorch") if mode.startswith(name)), "pytorch")


def programs_for(workload: str, arguments: argparse.Namespace) -> Iterator[Program]:
    if workload in SINGLE_OPS:
        yield Program("tenon", arguments.step_time, ["eager"])
        if arguments.device == "cpu":
            yield Program("libtorch", arguments.libtorch_peer, ["libtorch"])
        return
    yield Program("tenon", arguments.step_time, arguments.modes)
    paths = {"pytorch": arguments.torch_peer, "jax": arguments.jax_peer, "libtorch": arguments.libtorch_peer}
    peer_modes = [mode for mode in arguments.peer_modes if mode != "best"]
    if "best" in arguments.peer_modes:
        best = (
            BEST_PEER_MODES.get(workload, ["compile+graph"])
            if arguments.device == "cuda"
            else LIBTORCH_MODES.get(workload, []) + DEFAULT_PEER_MODES["cpu"]
        )
        peer_modes = list(dict.fromkeys(peer_modes + best))
    for name, path in paths.items():
        modes = [mode for mode in peer_modes if peer_of(mode) == name]
        if modes and (name != "jax" or workload in JAX_WORKLOADS):
            yield Program(name, path, modes)


def run(program: Program, workload: str, device: str, threads: int | None) -> list[Result]:
    """One result for each mode. Raises if the program cannot give one, which is never an expected failure."""
    is_script = program.path.suffix == ".py"
    command = [sys.executable] * is_script + [str(program.path.absolute())]
    command += ["--device", device, "--workloads", workload, "--modes", ",".join(program.modes)]
    # These two tie OpenBLAS to kernels other than the processor's best.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    if threads is not None:
        environment |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(threads))
        command += [] if is_script else ["--threads", str(threads)]

    process = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment, check=False)
    lines = [line for line in process.stdout.splitlines() if line.startswith("{")]
    for line in lines:
        print(program.name, line, file=sys.stderr)
    rows = [json.loads(line) for line in lines]
    if [(row["workload"], row["mode"], row["device"]) for row in rows] != [
        (workload, m, device) for m in program.modes
    ]:
        raise ChildProcessError(f"exit status {process.returncode} without one line for each mode on {device}")
    if process.returncode != 0 and not any("error" in row for row in rows):
        raise ChildProcessError(f"exit status {process.returncode}")
    return [Result(program.name, workload, row["mode"], row.get("step_us"), row.get("error", "")) for row in rows]


def median_times(results: list[Result], workload: str) -> dict[tuple[str, str], float]:
    """By program and mode, over the rounds."""
    times: dict[tuple[str, str], list[float]] = {}
    for result in results:
        if result.workload == workload and result.step_us is not None:
            times.setdefault((result.program, result.mode), []).append(result.step_us)
    return {key: statistics.median(values) for key, values in times.items()}


def ratio_rows(results: list[Result], workloads: list[str], tenon_modes: list[str]) -> Iterator[list[str]]:
    yield ["workload", "program", "mode", "us a step", *(f"over Tenon {mode}" for mode in tenon_modes)]
    yield ["---"] * (4 + len(tenon_modes))
    for workload in workloads:
        times = median_times(results, workload)
        best_peer = min((time for (program, _), time in times.items() if program != "tenon"), default=None)
        tenon_times = [times.get(("tenon", mode)) for mode in tenon_modes]
        for (program, mode), time in times.items():
            is_peer = program != "tenon"
            ratios = [f"{time / tenon:.2f}x" if is_peer and tenon else "" for tenon in tenon_times]
            label = f"{mode} (best peer)" if is_peer and time == best_peer else mode
            yield [workload, program, label, f"{time:,.{1 if time >= 2 else 3}f}", *ratios]


def chart_bars(results: list[Result], workloads: list[str], tenon_mode: str) -> Iterator[chart.Bar]:
    """One for each peer, in its fastest mode."""
    for workload in workloads:
        times = median_times(results, workload)
        if ("tenon", tenon_mode) not in times:
            continue
        for peer in dict.fromkeys(program for program, _ in times if program != "tenon"):
            time, mode = min((time, mode) for (program, mode), time in times.items() if program == peer)
            yield chart.Bar(workload, peer, mode, time / times["tenon", tenon_mode])


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|")


def parse_arguments() -> argparse.Namespace:
    def names(text: str) -> list[str]:
        return text.split(",")

    def positive(text: str) -> int:
        if int(text) < 1:
            raise ValueError(text)
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=DEFAULT_PEER_MODES, required=True)
    parser.add_argument("--workloads", type=names, default="tiny,mlp,mlp64,pinn", help="default: %(default)s")
    parser.add_argument("--modes", type=names, default="compiled,frozen,eager", help="Tenon's; default: %(default)s")
    defaults = "\n".join(f"default on {device}: {','.join(modes)}" for device, modes in DEFAULT_PEER_MODES.items())
    parser.add_argument("--peer-modes", type=names, help=f"'best' stands for each peer's fastest\n{defaults}")
    parser.add_argument("--threads", type=positive, help="CPU threads for every program; default: all cores")
    parser.add_argument("--rounds", type=positive, default=1, help="turns each; the table has the medians")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios of Tenon's first mode as SVG")
    parser.add_argument("--step-time", type=Path, default=BUILD / "step_time", metavar="PATH")
    parser.add_argument("--libtorch-peer", type=Path, default=BUILD / "libtorch_peer", metavar="PATH")
    parser.add_argument("--torch-peer", type=Path, default=HERE / "torch_peer.py", metavar="PATH")
    parser.add_argument("--jax-peer", type=Path, default=HERE / "jax_peer.py", metavar="PATH")
    arguments = parser.parse_args()
    arguments.peer_modes = arguments.peer_modes or DEFAULT_PEER_MODES[arguments.device]
    return arguments


def main() -> int:
    arguments = parse_arguments()
    results: list[Result] = []
    failures: list[str] = []
    for workload in arguments.workloads:
        for program in list(programs_for(workload, arguments)) * arguments.rounds:
            try:
                results += run(program, workload, arguments.device, arguments.threads)
            except (OSError, ValueError) as error:
                failures.append(f"{program.name} on {workload}: {error}")

    print_table(list(ratio_rows(results, arguments.workloads, arguments.modes)))
    if arguments.chart:
        mode = arguments.modes[0]
        title = f"Training steps on {arguments.device}: the peer's time over Tenon's {mode} time"
        try:
            chart.draw(arguments.chart, title, list(chart_bars(results, arguments.workloads, mode)))
        except OSError as error:
            failures.append(f"the chart: {error}")
    for result in results:
        description = f"{result.program} {result.mode} on {result.workload}: {result.error}"
        if result.is_unexpected_failure():
            failures.append(description)
        elif result.step_us is None:
            print("failed as expected:", description)
    for failure in failures:
        print("FAILED:", failure)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
