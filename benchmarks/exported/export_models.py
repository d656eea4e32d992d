#!/usr/bin/env python3
"""Exports the models that `exported_by_hand` times. It needs torchvision and transformers."""

import argparse
import pathlib
import sys

import torch
import torchvision
import transformers
from torch import Tensor, nn

sys.path.insert(0, str(pathlib.Path(__file__).parent.parent))
from torch_models import Gpt, mlp


class Llama(nn.Module):
    """As transformers writes it, with an explicit mask and repeated key heads."""

    def __init__(self) -> None:
        super().__init__()
        sizes = {"vocab_size": 256, "hidden_size": 256, "intermediate_size": 704, "num_hidden_layers": 4}
        config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
        self.model = transformers.LlamaForCausalLM(config)

    def forward(self, ids: Tensor) -> Tensor:
        return self.model(ids, use_cache=False).logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=pathlib.Path)
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    models = {
        "mlp": (mlp([784, 256, 128, 10], nn.ReLU), torch.randn(2, 784)),
        "gpt-mini": (Gpt(256, 128, 128, 4, 4), torch.randint(256, (2, 128))),
        "resnet18": (torchvision.models.resnet18(), torch.randn(2, 3, 64, 64)),
        "llama": (Llama(), torch.randint(256, (2, 256))),
    }
    for name, (model, x) in models.items():
        program = torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        torch.export.save(program, folder / f"{name}.pt2")


if __name__ == "__main__":
    main()
