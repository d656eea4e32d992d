#!/usr/bin/env python3
"""Runs compare.py against fake programs that print prepared figures."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

COMPARE = Path(__file__).resolve().parent.parent / "compare.py"

# Logs its call, then answers each mode from ANSWERS: a number is a time, a string an error, and a mode that is absent
# gets no line. A list holds the answers of successive calls.
FAKE = """
import json, os, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
with open(LOG, "a+") as log:
    log.seek(0)
    turn = sum(json.loads(line)["program"] == NAME for line in log)
    print(json.dumps({"program": NAME, "flags": flags, "core": os.environ.get("OPENBLAS_CORETYPE")}), file=log)
print("a warning that is not JSON")
for mode in filter(ANSWERS.__contains__, flags["--modes"].split(",")):
    answer = ANSWERS[mode][turn] if isinstance(ANSWERS[mode], list) else ANSWERS[mode]
    row = {"workload": flags["--workloads"], "mode": mode, "device": DEVICE or flags["--device"]}
    print(json.dumps(row | {"error" if isinstance(answer, str) else "step_us": answer}))
sys.exit(STATUS)
"""


class CompareTest(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.log = self.folder / "calls"
        self.fake("step-time", {"eager": 40, "compiled": 10, "frozen": 8})

    def fake(self, name: str, answers: dict[str, object], status: int = 0, device: str = "") -> None:
        settings = {"NAME": name, "ANSWERS": answers, "STATUS": status, "DEVICE": device, "LOG": str(self.log)}
        path = self.folder / name
        path.write_text(f"#!{sys.executable}\nglobals().update({settings!r}){FAKE}")
        path.chmod(0o755)

    def compare(self, flags: str, status: int) -> str:
        """The output, with runs of spaces collapsed."""
        paths = [f"--{name}={self.folder / name}" for name in ("step-time", "torch-peer", "jax-peer", "libtorch-peer")]
        process = subprocess.run(
            [sys.executable, COMPARE, *paths, *flags.split()],
            capture_output=True,
            text=True,
            env=os.environ | {"OPENBLAS_CORETYPE": "Haswell"},
            check=False,
        )
        self.assertEqual(process.returncode, status, process.stdout + process.stderr)
        return " ".join(process.stdout.split())

    def logged(self, field: str) -> list[object]:
        return [json.loads(line)[field] for line in self.log.read_text().splitlines()]

    def test_ratios_are_the_peers_time_over_tenons(self) -> None:
        self.fake("torch-peer", {"eager": 2000, "graph": 60})
        self.fake("jax-peer", {"jax.loop": 5})
        output = self.compare("--device cuda --workloads tiny --peer-modes eager,graph,jax.loop", status=0)
        self.assertIn("| tiny | tenon | compiled | 10.0 |", output)
        self.assertIn("| tiny | pytorch | eager | 2,000.0 | 200.00x | 250.00x | 50.00x |", output)
        self.assertIn("| tiny | pytorch | graph | 60.0 | 6.00x | 7.50x | 1.50x |", output)
        self.assertIn("| tiny | jax | jax.loop (best peer) | 5.0 | 0.50x | 0.62x | 0.12x |", output)

    def test_the_chart_shows_each_peers_fastest_mode(self) -> None:
        self.fake("torch-peer", {"eager": 2000, "compile+graph": 60})
        self.fake("jax-peer", {"jax.loop": 15})
        flags = "--device cuda --workloads tiny,wide --peer-modes eager,best --chart"
        self.compare(f"{flags} {self.folder / 'speed.svg'}", status=0)
        svg = ElementTree.parse(self.folder / "speed.svg")
        labels = [
            "tiny",
            "6.00x PyTorch (compile+graph)",
            "1.50x JAX (jax.loop)",
            "wide",
            "6.00x PyTorch (compile+graph)",
        ]
        self.assertEqual([text.text for text in svg.findall("{*}text")][1:-1], labels)
        self.assertEqual([bar.get("width") for bar in svg.findall("{*}rect")][1:], ["380.0", "95.0", "380.0"])
        output = self.compare(f"{flags} {self.folder / 'missing/speed.svg'}", status=1)
        self.assertIn("| 6.00x |", output)
        self.assertIn("FAILED: the chart", output)

    def test_rounds_alternate_and_give_the_median(self) -> None:
        self.fake("libtorch-peer", {"libtorch": [900, 20, 30]})
        output = self.compare("--device cpu --workloads mlp --peer-modes libtorch --rounds 3", status=0)
        self.assertEqual(self.logged("program"), ["step-time", "libtorch-peer"] * 3)
        self.assertIn("| 30.0 | 3.00x | 3.75x | 0.75x |", output)

    def test_both_sides_get_the_same_threads_and_blas_settings(self) -> None:
        self.fake("libtorch-peer", {"libtorch": 50, "libtorch.fused": 40})
        self.fake("torch-peer", {"eager": 90, "compile": 70})
        self.compare("--device cpu --workloads tiny --threads 2 --peer-modes best", status=0)
        common = {"--device": "cpu", "--workloads": "tiny", "--threads": "2"}
        modes = ["compiled,frozen,eager", "eager,compile", "libtorch,libtorch.fused"]
        self.assertEqual(self.logged("flags"), [common | {"--modes": names} for names in modes])
        self.assertEqual(self.logged("core"), [None] * 3)

    def test_single_ops_run_eagerly_and_show_nanoseconds(self) -> None:
        self.fake("step-time", {"eager": 0.125})
        self.fake("libtorch-peer", {"libtorch": 0.5})
        output = self.compare("--device cpu --workloads add,add-grad", status=0)
        self.assertIn("| add-grad | tenon | eager | 0.125 |", output)
        self.assertIn("| 0.500 | | | 4.00x |", output)

    def test_jax_runs_only_the_workloads_that_it_has(self) -> None:
        self.fake("jax-peer", {"jax.jit": 50})
        self.compare("--device cuda --workloads mlp64,mlp --peer-modes jax.jit", status=0)
        self.assertEqual(self.logged("program"), ["step-time", "step-time", "jax-peer"])

    def test_torch_compile_may_fail_on_second_derivatives_only(self) -> None:
        self.fake("torch-peer", {"compile+graph": "no double backward"})
        output = self.compare("--device cuda --workloads pinn --peer-modes compile+graph", status=0)
        self.assertIn("failed as expected: pytorch compile+graph on pinn: no double backward", output)
        output = self.compare("--device cuda --workloads mlp --peer-modes compile+graph", status=1)
        self.assertIn("FAILED: pytorch compile+graph on mlp: no double backward", output)

    def test_nothing_else_may_fail_on_pinn(self) -> None:
        self.fake("step-time", {"eager": 40, "frozen": 8, "compiled": "the losses differ"}, status=1)
        self.fake("torch-peer", {"graph": "out of memory", "eager": 80})
        output = self.compare("--device cuda --workloads pinn --peer-modes graph,eager", status=1)
        self.assertIn("FAILED: tenon compiled on pinn: the losses differ", output)
        self.assertIn("FAILED: pytorch graph on pinn: out of memory", output)
        self.assertIn("| 80.0 | | 10.00x | 2.00x |", output)

    def test_a_broken_peer_fails_even_where_a_refusal_is_expected(self) -> None:
        flags = "--device cuda --workloads pinn --peer-modes compile"
        self.assertIn("No such file", self.compare(flags, status=1))
        self.fake("torch-peer", {})
        self.assertIn("without one line for each mode", self.compare(flags, status=1))
        self.fake("torch-peer", {"compile": 50}, status=3)
        self.assertIn("exit status 3", self.compare(flags, status=1))

    def test_a_peer_that_ran_on_another_device_fails(self) -> None:
        self.fake("jax-peer", {"jax.jit": 5000}, device="cpu")
        output = self.compare("--device cuda --workloads tiny --peer-modes jax.jit", status=1)
        self.assertNotIn("5,000", output)


if __name__ == "__main__":
    unittest.main()
