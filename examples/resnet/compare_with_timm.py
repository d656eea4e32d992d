#!/usr/bin/env python3
"""Checks the resnet program's logits against timm's, in float32. Exits with status 1 if they differ.

compare_with_timm.py build/examples/resnet --device cpu
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

TOLERANCE = 1e-3
REPOSITORY = "timm/resnet18.a1_in1k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="the resnet executable")
    parser.add_argument("--device", default="cpu", help="for the program; timm runs on the CPU")
    parser.add_argument("--weights", type=Path, help=f"a safetensors file; by default {REPOSITORY} is downloaded")
    args = parser.parse_args()
    weights = args.weights or hf_hub_download(REPOSITORY, "model.safetensors")

    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(weights))
    torch.manual_seed(0)
    # Noise at four scales, so that the images differ in what they excite.
    images = torch.cat([F.interpolate(torch.randn(1, 3, n, n), 224, mode="bicubic") for n in (4, 14, 56, 224)])
    with torch.no_grad():
        expected = model(images).numpy()

    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        np.save(f"{scratch}/images.npy", images.numpy())
        command = [args.program.resolve(), "--strict", "--device", args.device, "--weights", weights]
        command += ["--images", f"{scratch}/images.npy", "--logits", f"{scratch}/logits.npy"]
        for name, flags in (("channels first", []), ("channels last", ["--channels-last"])):
            subprocess.run(command + flags, check=True)
            errors.append(np.abs(np.load(f"{scratch}/logits.npy") - expected).max())
            print(f"{name}: largest difference {errors[-1]:.2e}, limit {TOLERANCE:g}", flush=True)
    sys.exit(0 if all(error <= TOLERANCE for error in errors) else 1)


if __name__ == "__main__":
    main()
