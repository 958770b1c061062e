#!/usr/bin/env python3
"""Fills a folder with the models that compare_onnx.py is run on.

    scripts/peers/export_onnx_models.py FOLDER [NAME ...]

Each of torchvision's networks is written by both of PyTorch's exporters, with random weights and an
open batch size. Needs torch, torchvision and onnxscript. A file that is already there is kept.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torchvision import models

NETWORKS: dict[str, Callable[[], torch.nn.Module]] = {
    "resnet50": models.resnet50,
    "mobilenetv3": models.mobilenet_v3_large,
    "deeplabv3": lambda: models.segmentation.deeplabv3_mobilenet_v3_large(weights_backbone=None),
    "vit": models.vit_b_32,
}


def with_lively_weights(network: torch.nn.Module, sample: torch.Tensor) -> torch.nn.Module:
    """Fresh networks have zero biases, and statistics under which the signal dies or explodes."""
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim == 1 or not parameter.any():
                parameter += 0.05 * torch.randn_like(parameter)
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1
        network.train()(sample)
    return network.eval()


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or NETWORKS:
        torch.manual_seed(0)
        sample = torch.randn(2, 3, 224, 224)
        network = with_lively_weights(NETWORKS[name](), sample)
        if not (path := folder / f"{name}-torchscript.onnx").exists():
            axes = {"x": {0: "batch"}}
            torch.onnx.export(
                network, (sample,), path, dynamo=False, input_names=["x"], dynamic_axes=axes
            )
        if not (path := folder / f"{name}-dynamo.onnx").exists():
            torch.onnx.export(
                network, (sample,), path, dynamo=True, dynamic_shapes=({0: "batch"},), verbose=False
            )


if __name__ == "__main__":
    main()
