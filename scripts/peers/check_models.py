#!/usr/bin/env python3
"""Checks that each ready network gives torchvision's output from the same weights.

    scripts/peers/check_models.py [BUILD_FOLDER]

Needs torch, torchvision and safetensors, and a build with the tests. The weights are random; they
are written to a temporary folder (0.6 GB), which the test program layers_tests then reads. The
digests that it prints are those that tests/layers/models_test.cpp holds.
"""

import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn
from torchvision import models

IMAGE, CLIP = (3, 224, 224), (3, 8, 112, 112)
NETWORKS = {
    "resnet18": (models.resnet18, IMAGE),
    "resnet50": (models.resnet50, IMAGE),
    "mobilenetv2": (models.mobilenet_v2, IMAGE),
    "r3d18": (models.video.r3d_18, CLIP),
    "vitb16": (models.vit_b_16, IMAGE),
}


def digest(model: nn.Module) -> int:
    """The CRC-32 of the sorted lines "name [shape]"."""
    state = model.state_dict().items()
    lines = [f"{name} {list(x.shape)}\n" for name, x in state if x.is_floating_point()]
    return zlib.crc32("".join(sorted(lines)).encode())


def make_every_weight_count(model: nn.Module, x: torch.Tensor) -> None:
    """Moves biases, norms and heads off their constants, and fits the running statistics."""
    for parameter in model.parameters():
        if parameter.min() == parameter.max():
            parameter += 0.1 * torch.randn_like(parameter)
    norms = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
    for norm in norms:
        norm.momentum = 1
    if norms:
        model.train()(torch.randn_like(x))


def main() -> int:
    build = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[2] / "build"
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, shape) in NETWORKS.items():
            model, x = make(), torch.randn(1, *shape)
            make_every_weight_count(model, x)
            save_file(model.state_dict(), f"{folder}/{name}.safetensors")
            save_file({"x": x, "y": model.eval()(x)}, f"{folder}/{name}_run.safetensors")
            count = sum(parameter.numel() for parameter in model.parameters())
            print(f"{name}: {count} parameters, digest {digest(model):#010x}", flush=True)
        command = [str(build / "tests/layers_tests"), "--gtest_filter=Models.MatchTorchvision"]
        return subprocess.call(command, env=os.environ | {"FERRY_TORCHVISION_DIR": folder})


if __name__ == "__main__":
    sys.exit(main())
