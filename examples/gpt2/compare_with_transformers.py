#!/usr/bin/env python3
"""Checks the gpt2 program against transformers, in float32. Exits with status 1 if any check fails.

compare_with_transformers.py build/examples/gpt2/gpt2 --device cpu --weights gpt2-folder
compare_with_transformers.py build/examples/gpt2/gpt2 --device cuda --random
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

TOLERANCE = 1e-3
STEPS = 10
WARMUP = 2
LR = 1e-4
WEIGHT_DECAY = 0.1
PROMPT = "It's 1905, and  Albert Einstein (a clerk in Bern) has"
SAMPLED = 16


@dataclass(frozen=True)
class Program:
    path: Path
    device: str

    def __call__(self, **flags: object) -> str:
        given = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
        command = [str(self.path), f"--device={self.device}", "--precision=float32", "--strict", *given]
        result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            sys.exit(f"{' '.join(command)} exited with status {result.returncode}")
        return result.stdout.decode(errors="replace")


def write_random_model(folder: Path) -> None:
    """GPT-2 124M as transformers initialises it, with a made-up vocabulary of bytes and pairs of bytes."""
    config = GPT2Config()
    GPT2LMHeadModel(config).save_pretrained(folder)
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    letters = [chr(code) for code in [*visible, *range(0x100, 0x200 - len(visible))]]
    merges = list(itertools.product(letters, letters))[: config.vocab_size - len(letters) - 1]
    tokens = [*letters, *(a + b for a, b in merges), "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in merges), encoding="utf-8")


def load(folder: Path) -> GPT2LMHeadModel:
    model, report = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    if any(report.values()):
        sys.exit(f"transformers did not load all of {folder}: {report}")
    return model.float().eval()


def train(model: GPT2LMHeadModel, inputs: Tensor, targets: Tensor) -> list[float]:
    """The recipe of training.hpp. Returns the losses."""
    groups = [
        {"params": [x for x in model.parameters() if x.dim() == 2]},
        {"params": [x for x in model.parameters() if x.dim() != 2], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=LR, betas=(0.9, 0.95), weight_decay=WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / WARMUP) * (1 + math.cos(math.pi * step / STEPS)) / 2
    )
    losses = []
    for x, y in zip(inputs, targets, strict=True):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x).logits.flatten(0, 1), y.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def check(name: str, passed: bool, detail: str) -> bool:
    print(f"{'ok    ' if passed else 'FAILED'}  {name}: {detail}", flush=True)
    return passed


def check_close(name: str, ours: Tensor, theirs: Tensor) -> bool:
    error = (ours - theirs).abs().max().item() if ours.shape == theirs.shape else math.inf
    return check(name, error <= TOLERANCE, f"largest difference {error:.2e}, limit {TOLERANCE:g}")


def check_sample(program: Program, folder: Path, model: GPT2LMHeadModel) -> bool:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = torch.tensor([tokenizer.encode(PROMPT)])
    with torch.no_grad():
        for _ in range(SAMPLED):
            ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], dim=1)
    theirs = tokenizer.decode(ids[0], clean_up_tokenization_spaces=False) + "\n"
    ours = program(model=folder, prompt=PROMPT, sample=SAMPLED, temperature=0)
    return check("likeliest text", ours == theirs, repr(ours) if ours == theirs else f"{ours!r} is not {theirs!r}")


def compare(program: Program, folder: Path, scratch: Path, batch: int, context: int) -> bool:
    text = AutoTokenizer.from_pretrained(folder).encode(Path(__file__).read_text(encoding="utf-8"))
    ids = torch.tensor(list(itertools.islice(itertools.cycle(text), STEPS * batch * context + 1)))
    np.save(scratch / "ids.npy", ids.numpy().astype(np.uint16))
    inputs, targets = ids[:-1].view(STEPS, batch, context), ids[1:].view(STEPS, batch, context)
    data = {"tokens": scratch / "ids.npy", "batch": batch, "context": context, "sample": 0}

    def check_logits(name: str, source: Path, model: GPT2LMHeadModel) -> bool:
        program(model=source, steps=0, logits=scratch / "logits.npy", **data)
        with torch.no_grad():
            return check_close(name, torch.from_numpy(np.load(scratch / "logits.npy")), model(inputs[0]).logits)

    model = load(folder)
    results = [check_logits("logits", folder, model), check_sample(program, folder, model)]

    tuned = scratch / "tuned"
    recipe = {"steps": STEPS, "warmup": WARMUP, "lr": LR, "weight_decay": WEIGHT_DECAY, "in_order": "true"}
    log = program(model=folder, out=tuned, log_every=1, **recipe, **data)
    ours = [float(loss) for loss in re.findall(r"^step \S+ +loss (\S+)", log, re.MULTILINE)]
    theirs = train(model, inputs, targets)
    for name, losses in (("Tenon", ours), ("transformers", theirs)):
        print(f"{name:>20}", *(f"{loss:.5f}" for loss in losses))
    results.append(check_close(f"losses of {STEPS} AdamW steps", torch.tensor(ours), torch.tensor(theirs)))

    reloaded = load(tuned)
    results.append(check_logits("logits of the saved weights", tuned, reloaded))
    with torch.no_grad():
        # Both sides would agree above even if the weights from before training had been saved.
        saved, trained = (each(inputs[0], labels=inputs[0]).loss for each in (reloaded, model))
    results.append(check_close("loss of the saved weights, against those trained by transformers", saved, trained))
    return all(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program", type=Path, help="the gpt2 executable")
    parser.add_argument("--device", default="cpu", help="for the program; transformers runs on the CPU")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--weights", type=Path, help="a folder holding openai-community/gpt2, with merges.txt")
    source.add_argument("--random", action="store_true", help="let transformers initialise the weights")
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--context", type=int, default=32)
    args = parser.parse_args()
    if not args.program.is_file():
        parser.error(f"there is no program {args.program}")
    if args.weights and not (args.weights / "config.json").is_file():
        parser.error(f"there is no config.json in {args.weights}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    print(f"transformers {transformers.__version__}, PyTorch {torch.__version__}, Tenon on {args.device}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.weights or Path(scratch, "random")
        if args.random:
            write_random_model(folder)
        passed = compare(Program(args.program.resolve(), args.device), folder, Path(scratch), args.batch, args.context)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
