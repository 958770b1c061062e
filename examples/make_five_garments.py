#!/usr/bin/env python3
"""Makes five_garments.onnx, the network that fine_tune.cpp starts from.

It is trained in PyTorch on Fashion-MNIST's first five classes. Needs torch, onnx and Debian's
dataset-fashion-mnist.
"""

import gzip
from pathlib import Path

import torch
from torch import nn

DATA = Path("/usr/share/datasets/fashion-mnist")


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(
            nn.Conv2d(1, 8, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(144, 32),
            nn.ReLU(),
        )
        self.head = nn.Linear(32, 5)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        features = self.trunk(x)
        return self.head(features), features


def read(name: str, header: int) -> torch.Tensor:
    data = bytearray(gzip.decompress((DATA / name).read_bytes()))
    return torch.frombuffer(data, dtype=torch.uint8, offset=header)


def main() -> None:
    torch.manual_seed(0)
    labels = read("train-labels-idx1-ubyte.gz", 8).long()
    images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)[labels < 5] / 255
    labels = labels[labels < 5]
    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(3):
        for batch in torch.randperm(len(labels)).split(128):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(images[batch])[0], labels[batch]).backward()
            optimiser.step()
    torch.onnx.export(
        network.eval(),
        (images[:2],),
        Path(__file__).parent / "five_garments.onnx",
        dynamo=False,
        input_names=["images"],
        output_names=["logits", "features"],
        dynamic_axes={name: {0: "batch"} for name in ["images", "logits", "features"]},
    )


if __name__ == "__main__":
    main()
