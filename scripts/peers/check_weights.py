#!/usr/bin/env python3
"""Checks ferry against PyTorch on published weights, and the two on each other's files.

    scripts/peers/check_weights.py NETWORK FILE [BUILD_FOLDER]

NETWORK is resnet18 or resnet50, and FILE is the model.safetensors of timm/resnet18.a1_in1k or
timm/resnet50.a1_in1k on Hugging Face. Needs torch, torchvision and safetensors, and a build with
the tests. It writes PyTorch's logits and a tensor of each dtype to a temporary folder. The test
program files_tests compares its own logits, and writes both files back for this script to read.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision import models

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
OTHERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]
METADATA = {"format": "pt", "text": 'é "quoted"\n'}


def assert_same(found: dict[str, torch.Tensor], expected: dict[str, torch.Tensor]) -> None:
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def main() -> int:
    network, file = sys.argv[1], Path(sys.argv[2]).resolve()
    build = Path(sys.argv[3]) if len(sys.argv) > 3 else Path(__file__).parents[2] / "build"
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    weights = load_file(file)
    model = models.get_model(network)
    model.load_state_dict(weights)

    x = torch.randn(4, 3, 224, 224)
    run = {"x": x, "y": model.eval()(x), "scalar": torch.tensor(2.5), "empty": torch.zeros(0, 3)}
    run |= {str(dtype): (torch.rand(3, 5) * 100).to(dtype) for dtype in FLOATS + OTHERS}
    metadata = METADATA | {"network": network}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "weights").symlink_to(file)
        save_file(run, f"{folder}/run", metadata)
        command = [str(build / "tests/files_tests"), "--gtest_filter=Pretrained.MatchesPyTorch"]
        if status := subprocess.call(command, env=os.environ | {"FERRY_PYTORCH_DIR": folder}):
            return status
        assert_same(load_file(f"{folder}/run_again"), run)
        with safe_open(f"{folder}/run_again", "pt") as again:
            assert again.metadata() == metadata
        floats = {name: value for name, value in weights.items() if value.is_floating_point()}
        assert_same(load_file(f"{folder}/weights_again"), floats)
    print("safetensors read both of ferry's files, and every value is as it was")
    return 0


if __name__ == "__main__":
    sys.exit(main())
