"""Runs an example with --log, and checks that TensorBoard's own reader finds the losses that it printed.

It needs `pip install tensorboard`, so it is not among the default tests.
usage: read_with_tensorboard.py PROGRAM [FLAG...]
"""

import re
import subprocess
import sys
import tempfile
import time

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def printed_losses(output: str) -> dict[int, str]:
    lines = re.findall(r"^(?:epoch|step) (\d+)/\d+  loss ([\d.]+)", output, re.MULTILINE)
    return {int(step): loss for step, loss in lines}


def main(command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        start = time.time()
        run = subprocess.run([*command, "--log", folder], check=True, stdout=subprocess.PIPE, errors="replace")
        reader = EventAccumulator(folder).Reload()

    for tag in reader.Tags()["scalars"]:
        points = reader.Scalars(tag)
        print(f"{tag}: {len(points)} points, the last {points[-1].value:g} at step {points[-1].step}")
        if not all(start <= point.wall_time <= time.time() for point in points):
            sys.exit(f"{tag} has a time outside the run")

    printed = printed_losses(run.stdout)
    if not printed:
        sys.exit("the program printed no loss; let it run for longer")
    logged = {point.step: point.value for point in reader.Scalars("train/loss")}
    for step, loss in printed.items():
        last_digit = 10.0 ** -len(loss.partition(".")[2])
        if step not in logged or not abs(logged[step] - float(loss)) <= last_digit:
            sys.exit(f"at step {step} the program printed {loss}, but TensorBoard reads {logged.get(step)}")
    print(f"TensorBoard reads all {len(printed)} printed losses")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1:])
