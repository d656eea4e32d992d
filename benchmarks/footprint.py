#!/usr/bin/env python3
"""Measures what Tenon costs a program: size on disk, time to compile against it, and time and memory to start.

The exit status is 1 if a figure misses its target. Needs strip and GNU time.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PLUGINS = ["libtenon_cuda.so", "libtenon_cudnn.so"]
FIRST_PRODUCT = """
#include <tenon/tenon.hpp>
int main() {
  const tenon::DeviceSession session("cpu");
  return tenon::matmul(tenon::ones({4, 4}), tenon::ones({4, 4})).sum().item<int>() == 64 ? 0 : 1;
}
"""


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    target: float


def stripped_megabytes(library: Path, scratch: Path) -> float:
    copy = scratch / "stripped"
    subprocess.run(["strip", "-o", copy, library], check=True)
    return copy.stat().st_size / 1e6


def median_seconds(command: Sequence[str | Path], runs: int) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        subprocess.run(command, check=True, env=os.environ | {"CCACHE_DISABLE": "1"})
        return time.perf_counter() - start

    return statistics.median(seconds() for _ in range(runs))


def peak_megabytes(program: Path) -> float:
    # A child of this process would inherit the interpreter's own peak.
    kibibytes = subprocess.run(["time", "--format=%M", program], check=True, capture_output=True).stderr
    return int(kibibytes) * 1024 / 1e6


def measure(build: Path, compiler: str, scratch: Path) -> Iterator[Figure]:
    def build_command(source: Path) -> list[str | Path]:
        link = [f"-L{build}", "-ltenon", f"-Wl,-rpath,{build}"]
        return [compiler, "-std=c++20", "-O2", f"-I{ROOT / 'include'}", source, *link, "-o", scratch / source.stem]

    yield Figure("core library, stripped", stripped_megabytes(build / "libtenon.so", scratch), "MB", 8)
    if plugins := [build / name for name in PLUGINS if (build / name).exists()]:
        size = sum(stripped_megabytes(plugin, scratch) for plugin in plugins)
        yield Figure(" and ".join(plugin.name for plugin in plugins) + ", stripped", size, "MB", 8)

    seconds = median_seconds(build_command(ROOT / "examples" / "fit_sine.cpp"), runs=5)
    yield Figure("compiling and linking fit_sine.cpp at -O2", seconds, "s", 3)

    program = scratch / "first_product"
    program.with_suffix(".cpp").write_text(FIRST_PRODUCT)
    subprocess.run(build_command(program.with_suffix(".cpp")), check=True)
    yield Figure("start, one product on the CPU, and exit", 1e3 * median_seconds([program], runs=21), "ms", 30)
    yield Figure("peak resident memory of that", peak_megabytes(program), "MB", 25)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="Meson's folder; default: %(default)s")
    parser.add_argument("--compiler", default="c++", help="default: %(default)s")
    arguments = parser.parse_args()
    if not (arguments.build / "libtenon.so").exists():
        parser.error(f"there is no libtenon.so in {arguments.build}; build it first")

    with tempfile.TemporaryDirectory() as scratch:
        figures = list(measure(arguments.build.resolve(), arguments.compiler, Path(scratch)))
    print("| | measured | target |\n| --- | --- | --- |")
    for name, value, unit, target in figures:
        print(f"| {name} | {value:.1f} {unit} | {target:g} {unit}{' MISSED' * (value > target)} |")
    return int(any(figure.value > figure.target for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
